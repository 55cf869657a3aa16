// Package fault turns any error into the one form that users see, and maps its
// kind to an exit code and an HTTP status.
package fault

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// New is a failure of a kind, with what happened and what to do.
func New(code client.Code, message, hint string) error {
	return &client.Error{Code: code, Message: message, Hint: hint}
}

// Usage is a mistake in a command line, a request or the settings.
func Usage(message, hint string) error { return New(client.BadRequest, message, hint) }

// UnknownTarget names the targets that there are.
func UnknownTarget(name string, known []string) error {
	hint := fmt.Sprintf("the targets are: %.500s", strings.Join(known, ", "))
	if closest := text.Closest(name, known); closest != "" {
		hint = fmt.Sprintf("did you mean %q?", closest)
	}
	return New(client.UnknownTarget, "no target is named "+text.Quoted(name), hint)
}

// From classifies err and makes its words safe to show. Context that was added
// by wrapping stays in the message.
func From(err error) *client.Error {
	failure := client.Error{Code: client.Internal}
	if known, ok := errors.AsType[*client.Error](err); ok {
		failure = *known
	} else if known, ok := errors.AsType[*exchange.Error](err); ok {
		failure = client.Error{Code: client.Code(known.Code), Hint: known.Hint, OperationID: known.OperationID}
	} else if errors.Is(err, broker.ErrTTLTooLong) {
		failure = client.Error{Code: client.BadRequest, Hint: "ask for less with --min-ttl; for work that outlasts a token, set proxy_addr"}
	} else if errors.Is(err, broker.ErrStopped) {
		failure = client.Error{Code: client.NoBroker, Hint: "try again once it is back"}
	}
	failure.Message = text.Safe(err.Error())
	failure.Hint, failure.OperationID = text.Safe(failure.Hint), text.Safe(failure.OperationID)
	return &failure
}

// Is reports whether err is a failure of this kind.
func Is(err error, code client.Code) bool { return err != nil && From(err).Code == code }

// WithOperationID is the message, and what finds its request in Kanidm's log.
func WithOperationID(failure *client.Error) string {
	if failure.OperationID == "" {
		return failure.Message
	}
	return failure.Message + " (operation ID " + failure.OperationID + ")"
}

// Line is the whole failure on one line, for a protocol with room for one message.
func Line(failure *client.Error) string {
	line := "tokenbroker: " + failure.Message
	if failure.Hint != "" {
		line += " (hint: " + failure.Hint + ")"
	}
	return line
}

var kinds = map[client.Code]struct{ exit, status int }{
	client.Internal:           {1, http.StatusInternalServerError},
	client.BadRequest:         {2, http.StatusBadRequest},
	client.NoBroker:           {3, http.StatusServiceUnavailable},
	client.UnknownTarget:      {4, http.StatusNotFound},
	client.IssuerUnavailable:  {5, http.StatusServiceUnavailable},
	client.CredentialRejected: {6, http.StatusUnauthorized},
	client.AccessDenied:       {7, http.StatusForbidden},
	client.TokenInvalid:       {8, http.StatusBadGateway},
}

// ExitCode is 1 for a kind that a newer broker made up.
func ExitCode(code client.Code) int { return max(kinds[code].exit, 1) }

// HTTPStatus is the status with which the socket reports a kind.
func HTTPStatus(code client.Code) int {
	return cmp.Or(kinds[code].status, http.StatusInternalServerError)
}

// NeedsProxy is the error for a proxied target, whose credential is never released.
func NeedsProxy(target string) error {
	return New(client.NoBroker, "target "+target+" has a proxy_addr, and no broker with these settings is running to serve it",
		"start `tokenbroker serve`, or use `tokenbroker run -- COMMAND`")
}
