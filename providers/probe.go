package providers

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A Probe is what an identity check needs.
type Probe struct {
	// Client must follow no redirect.
	Client *http.Client
	// URL is the service itself, without a trailing slash.
	URL   string
	Token string
	// Issuer, Audience and Algorithm are empty unless the token is an exchanged JWT.
	Issuer, Audience, Algorithm string
	// Namespace is the target's, and may be empty.
	Namespace string
}

// Identity is who a service takes the caller for, in its own, unfiltered words.
type Identity struct {
	Username string
	Groups   []string
}

// Rights are what a service lets the caller do, beyond what it lets anyone.
type Rights struct {
	// Where is the part of the service that was asked about, such as "in namespace default".
	Where string
	// Allowed has a phrase for each rule, such as "get, list on configmaps".
	Allowed []string
	// Incomplete means that the caller may have more rights than the service can list.
	Incomplete bool
	// Hint is what to do if there are none.
	Hint string
}

// A Refusal is a service's answer that it does not know the caller.
type Refusal struct {
	// Message says what happened, and Hint what to do about it.
	Message, Hint string
}

func (r *Refusal) Error() string { return r.Message }

// ask sends one request. The reply is nil unless it is a success in JSON.
func ask[T any](ctx context.Context, p Probe, method, path, scheme, body string) (reply *T, status int, err error) {
	request, err := http.NewRequestWithContext(ctx, method, p.URL+path, strings.NewReader(body))
	if err != nil {
		return nil, 0, err
	}
	request.Header.Set("Authorization", scheme+" "+p.Token)
	request.Header.Set("Accept", "application/json")
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := p.Client.Do(request)
	if err != nil {
		return nil, 0, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusRequestHeaderFieldsTooLarge {
		cause, cure := transport.ExplainLargeToken(len(p.Token))
		return nil, 0, &Refusal{cause, cure}
	}
	if response.StatusCode/100 != 2 || json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&reply) != nil {
		reply = nil
	}
	return reply, response.StatusCode, nil
}

func unrecognisedReply(service string, status int) error {
	return fmt.Errorf("the reply (HTTP %d) is not what %s sends, so url may be wrong or lead to a login page", status, service)
}
