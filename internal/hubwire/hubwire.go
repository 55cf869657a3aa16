// Package hubwire holds what a hub and its callers' brokers must agree on,
// beyond RFC 8693.
package hubwire

import "github.com/tokenbroker/tokenbroker/broker/client"

// The paths of a hub.
const (
	TokenPath   = "/token"
	TargetsPath = "/v1/targets"
	// ProxyPath is followed by a target's name, and then by the service's own path.
	ProxyPath = "/proxy/"
)

// Names from RFC 8693.
const (
	ExchangeGrant = "urn:ietf:params:oauth:grant-type:token-exchange"
	JWTType       = "urn:ietf:params:oauth:token-type:jwt"
)

// A hub gives one token to many callers. With these fields of the form, one of them says that it needs a newer one.
const (
	// MinTTLField is how many seconds the token should have left.
	MinTTLField = "min_ttl"
	// ReplacesField is the text.Digest of a token that the service has refused.
	ReplacesField = "replaces"
)

// Targets is the reply from TargetsPath.
type Targets struct {
	// Caller is who the hub takes the caller for.
	Caller  string   `json:"caller"`
	Targets []Target `json:"targets"`
}

// A Target is all that a caller's broker needs to serve one of the hub's targets.
type Target struct {
	Name string `json:"name"`
	// Service names no file of the hub's.
	client.Service
	// Static means that the credential never leaves the hub, so that requests go through ProxyPath.
	Static bool `json:"static,omitempty"`
	// Failure is set while the hub is known to have no credential for a static target.
	Failure *client.Error `json:"failure,omitempty"`
}

// A Token is the reply from TokenPath (RFC 8693, section 2.2.1).
type Token struct {
	AccessToken     string `json:"access_token"`
	IssuedTokenType string `json:"issued_token_type"`
	TokenType       string `json:"token_type"`
	ExpiresIn       int64  `json:"expires_in"`
	Scope           string `json:"scope"`
	// Lifetime is the token's whole life, and RenewWithin the age at which to replace it, both in seconds.
	Lifetime    int64 `json:"lifetime"`
	RenewWithin int64 `json:"renew_within,omitempty"`
}

// A Refusal is the body of an error from TokenPath or TargetsPath (RFC 6749, section 5.2).
type Refusal struct {
	Error string `json:"error"`
	// Description names the request's ID. Only a granted caller learns more.
	Description string `json:"error_description,omitempty"`
	RequestID   string `json:"request_id"`
	// Cause is why the hub has no token for a target that the caller was granted.
	Cause *client.Error `json:"cause,omitempty"`
}
