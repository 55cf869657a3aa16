package callers

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	requestLimit = 4 * time.Second
	maxReplySize = 256 << 10
)

// A remote is the server of one caller: an issuer or an API server.
type remote struct {
	Config
	client *http.Client
}

func newRemote(config Config) remote { return remote{config, transport.Client(config.Transport)} }

// A statusError is a reply that is no success. Its body is never read, since it
// could echo a token.
type statusError struct {
	url    string
	status int
}

func (e *statusError) Error() string { return fmt.Sprintf("%.200s answered %d", e.url, e.status) }

// call decodes the JSON reply to a GET or, with a body, a POST. Other callers
// share the result, so it goes on when the one who began it hangs up.
func call[Reply any](ctx context.Context, r remote, url string, body []byte) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestLimit)
	defer cancel()
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return reply, fmt.Errorf("%.200q is not a URL", url)
	}
	if body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if r.Token != nil {
		own, err := r.Token()
		if err != nil {
			return reply, err
		}
		request.Header.Set("Authorization", "Bearer "+own.Reveal())
	}
	response, err := r.client.Do(request)
	if err != nil {
		cause, hint := transport.Explain(err, "the caller's ca_file")
		return reply, fmt.Errorf("cannot reach %s: %s (%s)", request.URL.Host, cause, hint)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusCreated {
		return reply, &statusError{url, response.StatusCode}
	}
	content, err := io.ReadAll(io.LimitReader(response.Body, maxReplySize+1))
	if err != nil || len(content) > maxReplySize || json.Unmarshal(content, &reply) != nil {
		return reply, fmt.Errorf("%.200s did not answer with the expected JSON, of at most %d KiB", url, maxReplySize>>10)
	}
	return reply, nil
}
