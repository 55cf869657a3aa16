// Package fault has the one type for a cause with its cure, and maps each kind
// of failure to an exit code and an HTTP status.
package fault

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A Code is the kind of a failure.
type Code string

// The kinds of failure. docs/troubleshooting.md explains each.
const (
	Internal           Code = "internal"
	BadRequest         Code = "bad_request"
	NoBroker           Code = "no_broker"
	UnknownTarget      Code = "unknown_target"
	IssuerUnavailable  Code = "issuer_unavailable"
	CredentialRejected Code = "credential_rejected"
	AccessDenied       Code = "access_denied"
	TokenInvalid       Code = "token_invalid"
)

// An Error is a failure with its cause and its cure. It holds no secret and no raw reply.
type Error struct {
	Code Code `json:"error"`
	// Message says what happened, and Hint what to do about it.
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// OperationID finds the request in Kanidm's log.
	OperationID string `json:"operation_id,omitempty"`
	// MissingClaim is the required claim that a verified token failed on.
	MissingClaim string `json:"-"`
	// RetryAfter is how long the server asked to be left alone.
	RetryAfter time.Duration `json:"-"`
}

func (e *Error) Error() string { return e.Message }

// Without returns a copy that is safe to show: one printable line, with none of the secrets in it.
func (e Error) Without(secrets ...string) *Error {
	for _, field := range []*string{&e.Message, &e.Hint, &e.OperationID} {
		*field = text.Safe(*field, secrets...)
	}
	return &e
}

// New is a failure of a kind, with what happened and what to do.
func New(code Code, message, hint string) *Error {
	return &Error{Code: code, Message: message, Hint: hint}
}

// Usage is a mistake in a command line, a request or the settings.
func Usage(message, hint string) *Error { return New(BadRequest, message, hint) }

// NoSuchTarget names the targets that there are.
func NoSuchTarget(name string, known []string) *Error {
	return New(UnknownTarget, "no target is named "+text.Quoted(name), text.Suggest(name, known, "the targets are"))
}

// NeedsProxy is the error for a target whose credential only a running broker's proxy may use.
func NeedsProxy(target string) *Error {
	return New(NoBroker,
		"target "+target+" is served through a proxy, and no broker with these settings is running to serve it",
		"start `tokenbroker serve`, or use `tokenbroker run -- COMMAND`")
}

// From turns any error into an Error that is safe to show. Context that was
// added by wrapping stays in the message.
func From(err error) *Error {
	failure := Error{Code: Internal}
	if known, ok := errors.AsType[*Error](err); ok {
		failure = *known
	}
	failure.Message = err.Error()
	return failure.Without()
}

// Is reports whether err is a failure of this kind.
func Is(err error, code Code) bool { return err != nil && From(err).Code == code }

// IsOutage reports whether a failure may pass by itself. Any other is a refusal, which takes a person to mend.
func IsOutage(err error) bool { return Is(err, IssuerUnavailable) || Is(err, Internal) }

// WithOperationID is the message, and what finds its request in Kanidm's log.
func WithOperationID(failure *Error) string {
	if failure.OperationID == "" {
		return failure.Message
	}
	return failure.Message + " (operation ID " + failure.OperationID + ")"
}

// Line is the whole failure on one line, for a protocol with room for one message.
func Line(failure *Error) string {
	line := "tokenbroker: " + failure.Message
	if failure.Hint != "" {
		line += " (hint: " + failure.Hint + ")"
	}
	return line
}

var kinds = map[Code]struct{ exit, status int }{
	BadRequest:         {2, http.StatusBadRequest},
	NoBroker:           {3, http.StatusServiceUnavailable},
	UnknownTarget:      {4, http.StatusNotFound},
	IssuerUnavailable:  {5, http.StatusServiceUnavailable},
	CredentialRejected: {6, http.StatusUnauthorized},
	AccessDenied:       {7, http.StatusForbidden},
	TokenInvalid:       {8, http.StatusBadGateway},
}

// ExitCode is the status with which a command reports a kind.
func ExitCode(code Code) int { return max(kinds[code].exit, 1) }

// HTTPStatus is the status with which the socket reports a kind.
func HTTPStatus(code Code) int { return cmp.Or(kinds[code].status, http.StatusInternalServerError) }
