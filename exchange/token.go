package exchange

import (
	"time"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
)

// A Token is a credential and what is known about it.
type Token struct {
	Value Secret
	// IssuedAt and ExpiresAt are on the local clock, counted from when the request
	// left, so they hold however wrong the issuer's clock is. ExpiresAt is zero
	// only for a credential that came from no exchange.
	IssuedAt, ExpiresAt time.Time
	// RenewWithin, if set, is how soon after IssuedAt the token should be replaced,
	// because the issuer may revoke it long before it expires.
	RenewWithin time.Duration
	// ClockSkew is how far the issuer's clock is ahead of the local one.
	ClockSkew time.Duration
	// Claims is empty for an opaque token.
	Claims Claims
}

// Claims are the verified, public facts of a token, safe to print.
// They are its Issuer, Subject, Username, Groups, ID (the "jti") and Algorithm.
type Claims = jwt.Summary

// Lifetime is how long the token lasts in all, or the longest Duration if it never expires.
func (t Token) Lifetime() time.Duration {
	if t.ExpiresAt.IsZero() {
		return unlimited
	}
	return t.ExpiresAt.Sub(t.IssuedAt)
}

// Remaining is how long the token has left, or the longest Duration if it never expires.
func (t Token) Remaining() time.Duration {
	if t.ExpiresAt.IsZero() {
		return unlimited
	}
	return budget.Until(t.ExpiresAt)
}
