package client

import "github.com/tokenbroker/tokenbroker/internal/fault"

// An Error is a failure with its cause. Its Code is one of the kinds below, its Message says what
// happened, its Hint says what to do, and its OperationID finds the request in Kanidm's log.
type Error = fault.Error

// A Code is the kind of a failure.
type Code = fault.Code

// The kinds of failure. NoBroker comes from this package, the rest from a broker.
const (
	Internal           = fault.Internal
	BadRequest         = fault.BadRequest
	NoBroker           = fault.NoBroker
	UnknownTarget      = fault.UnknownTarget
	IssuerUnavailable  = fault.IssuerUnavailable
	CredentialRejected = fault.CredentialRejected
	AccessDenied       = fault.AccessDenied
	TokenInvalid       = fault.TokenInvalid
)
