package callers

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

const (
	// maxTokenSize is the limit for a caller's token. Real ones have 1 or 2 KiB.
	maxTokenSize = 16 << 10
	// leeway is how far the clocks of an issuer and the hub may differ.
	leeway = 30 * time.Second
)

// A token is a JWT that has been parsed and not yet believed.
type token struct {
	raw     string
	signed  *jose.JSONWebSignature
	payload []byte
	claims  jwt.Claims
}

func parse(raw string) (*token, error) {
	switch {
	case raw == "":
		return nil, refused("there is none")
	case len(raw) > maxTokenSize:
		return nil, refused(fmt.Sprintf("it is larger than the limit of %d KiB", maxTokenSize>>10))
	case !text.IsToken(raw):
		return nil, refused("it holds spaces or control characters")
	}
	signed, err := jose.ParseSignedCompact(raw, jwt.Algorithms)
	if err != nil {
		return nil, refused("it is not a JWT signed with a public key")
	}
	t := &token{raw: raw, signed: signed, payload: signed.UnsafePayloadWithoutVerification()}
	if t.claims, err = jwt.ParseClaims(t.payload); err != nil {
		return nil, refused(err.Error())
	}
	return t, nil
}

// check makes sure that the token is for this hub, and for now.
func (t *token) check(audience string) error {
	now := time.Now()
	expiry, hasExpiry := t.time("exp")
	notBefore, hasStart := t.time("nbf")
	switch {
	case !slices.Contains(t.claims["aud"], audience):
		claimed := text.Safe(strings.Join(t.claims["aud"], " "))
		return refused(fmt.Sprintf("its audience is %.200q, not %q", claimed, audience))
	case !hasExpiry:
		return refused("it has no expiry")
	case now.After(expiry.Add(leeway)):
		return refused("it expired at " + expiry.UTC().Format(time.RFC3339))
	case t.claims["nbf"] != nil && (!hasStart || now.Add(leeway).Before(notBefore)):
		return refused("it is not valid yet")
	}
	return nil
}

// time uses the claims that are parsed already. A library would parse the payload again for each request.
func (t *token) time(claim string) (_ time.Time, ok bool) {
	const farFuture = 1 << 40
	seconds, err := strconv.ParseFloat(t.claims.One(claim), 64)
	return time.Unix(int64(seconds), 0), err == nil && seconds >= 0 && seconds < farFuture
}
