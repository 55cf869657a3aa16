package providers

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A Probe is what an identity check needs.
type Probe struct {
	Transport http.RoundTripper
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

// ask sends one request, a POST if it has a body. The error is nil only for a success whose JSON fits into reply.
// It is refused if the service does not take the token.
func (p Probe) ask(ctx context.Context, path, body string, reply any, refused error) error {
	request := transport.Request{Server: p.URL, URL: p.URL + path, Bearer: p.Token}
	if body != "" {
		request.JSON = json.RawMessage(body)
	}
	answer, err := transport.Send(ctx, p.Transport, request)
	switch {
	case err != nil:
		return err
	case answer.Status == http.StatusUnauthorized, answer.Status == http.StatusForbidden:
		return refused
	case answer.Status == http.StatusRequestHeaderFieldsTooLarge:
		return refusal(transport.ExplainLargeToken(len(p.Token)))
	case !answer.Decode(reply):
		return fmt.Errorf("%w: its status is %d", errUnrecognised, answer.Status)
	}
	return nil
}

// refusal is a service's answer that it does not know the caller.
func refusal(message, hint string) error { return fault.New(fault.AccessDenied, message, hint) }

var errUnrecognised = fault.New(fault.Internal, "the reply is not what this kind of service sends",
	"check url: it may be wrong, or lead to a login page")

// identified is the outcome of a question about the caller, in whose answer every service names one.
func identified(identity Identity, err error) (Identity, error) {
	if err == nil && identity.Username == "" {
		err = errUnrecognised
	}
	return identity, err
}
