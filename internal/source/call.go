package source

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A reply is one whole HTTP reply.
type reply struct {
	status int
	header http.Header
	body   []byte
}

// call is a GET with a bearer token, if there is one, or else a POST of form. It
// repeats a request whose connection broke, as one does when a replica stops.
func call(ctx context.Context, web http.RoundTripper, address string, bearer exchange.Secret, form url.Values) (r reply, err error) {
	const tries, maxReplySize = 3, 8 << 20
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	for range tries {
		var request *http.Request
		if request, err = http.NewRequestWithContext(ctx, method, address, strings.NewReader(form.Encode())); err != nil {
			return r, err
		}
		request.Header.Set("Accept", "application/json")
		request.Header.Set("User-Agent", "tokenbroker")
		if form != nil {
			request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		} else if bearer.Reveal() != "" {
			request.Header.Set("Authorization", "Bearer "+bearer.Reveal())
		}
		var response *http.Response
		if response, err = transport.Client(web).Do(request); err != nil {
			continue
		}
		r.status, r.header = response.StatusCode, response.Header
		r.body, err = io.ReadAll(http.MaxBytesReader(nil, response.Body, maxReplySize))
		if _ = response.Body.Close(); err == nil {
			break
		}
	}
	return r, err
}

func (r reply) isOutage() bool { return r.status == http.StatusTooManyRequests || r.status >= 500 }

// unexpected never shows the body, since an error page may echo the request.
func (r reply) unexpected(server string) *exchange.Error {
	seconds, _ := strconv.ParseUint(r.header.Get("Retry-After"), 10, 31)
	return &exchange.Error{
		Code: exchange.IssuerUnavailable, Message: fmt.Sprintf("%s answered with HTTP %d, and not with what was asked for", server, r.status),
		Hint: "check its address, then look at its log; tokenbroker keeps retrying", RetryAfter: time.Duration(seconds) * time.Second,
	}
}

func unreachable(server string, err error, secret exchange.Secret) error {
	cause, hint := transport.Explain(err, "issuer_ca_file")
	return &exchange.Error{Code: exchange.IssuerUnavailable, Message: text.Safe("cannot reach "+server+": "+cause, secret.Reveal()), Hint: hint}
}
