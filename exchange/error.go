package exchange

import "time"

// A Code is the kind of a failure.
type Code string

// The kinds of failure.
const (
	// IssuerUnavailable: the issuer is unreachable, untrusted or failing. Retry soon.
	IssuerUnavailable Code = "issuer_unavailable"
	// CredentialRejected: the subject token is missing, malformed, expired or refused.
	CredentialRejected Code = "credential_rejected"
	// AccessDenied: the client is unknown, or the audience or a scope is not granted.
	AccessDenied Code = "access_denied"
	// TokenInvalid: the reply failed verification or lacks a required claim.
	TokenInvalid Code = "token_invalid"
)

// An Error is a failed exchange. It holds no secret and no raw reply.
type Error struct {
	Code Code
	// Message says what happened, and Hint what to do about it.
	Message, Hint string
	// OperationID finds the request in Kanidm's log.
	OperationID string
	// MissingClaim is the required claim that a verified token failed on.
	MissingClaim string
	// RetryAfter is how long the issuer asked to be left alone.
	RetryAfter time.Duration
}

func (e *Error) Error() string { return e.Message }
