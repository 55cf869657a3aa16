package exchange

import "github.com/tokenbroker/tokenbroker/internal/fault"

// An Error is a failed exchange. Its Code is one of the kinds below, its Message says what happened, and its
// Hint says what to do. RetryAfter is how long the issuer asked to be left alone. It holds no secret.
type Error = fault.Error

// The kinds of failure.
const (
	// IssuerUnavailable: the issuer is unreachable, untrusted or failing. Retry soon.
	IssuerUnavailable = fault.IssuerUnavailable
	// CredentialRejected: the subject token is missing, malformed, expired or refused.
	CredentialRejected = fault.CredentialRejected
	// AccessDenied: the client is unknown, or the audience or a scope is not granted.
	AccessDenied = fault.AccessDenied
	// TokenInvalid: the reply failed verification or lacks a required claim.
	TokenInvalid = fault.TokenInvalid
)
