package client

// A Code is the kind of a failure.
type Code string

// The kinds of failure. NoBroker comes from this package, the rest from a broker.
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

// An Error is a failure with its cause. It holds no secret.
type Error struct {
	Code Code `json:"error"`
	// Message says what happened, and Hint what to do about it.
	Message string `json:"message"`
	Hint    string `json:"hint,omitempty"`
	// OperationID finds the request in Kanidm's log.
	OperationID string `json:"operation_id,omitempty"`
}

func (e *Error) Error() string { return e.Message }
