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

// ask sends one request, a POST if it has a body. The error is nil only for a success whose JSON fits into reply.
func (p Probe) ask(ctx context.Context, service, path, body string, reply any) (status int, err error) {
	request := transport.Request{Server: p.URL, URL: p.URL + path, Bearer: p.Token}
	if body != "" {
		request.JSON = json.RawMessage(body)
	}
	answer, err := transport.Send(ctx, p.Transport, request)
	switch {
	case err != nil:
		return 0, err
	case answer.Status == http.StatusRequestHeaderFieldsTooLarge:
		err = refusal(transport.ExplainLargeToken(len(p.Token)))
	case !answer.Decode(reply):
		err = unrecognisedReply(service, answer.Status)
	}
	return answer.Status, err
}

// refusal is a service's answer that it does not know the caller.
func refusal(message, hint string) error { return fault.New(fault.AccessDenied, message, hint) }

func unrecognisedReply(service string, status int) error {
	return fault.New(fault.Internal, fmt.Sprintf("the reply (HTTP %d) is not what %s sends", status, service),
		"check url: it may be wrong, or lead to a login page")
}
