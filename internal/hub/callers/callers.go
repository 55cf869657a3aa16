// Package callers finds out who is calling the hub, from the token that the
// caller's platform gave it. It calls only the servers that the settings name,
// whatever a token claims.
package callers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// MaxTokenSize is the limit for a caller's token. Real ones have 1 or 2 KiB.
const MaxTokenSize = 16 << 10

// leeway is how far the clocks of an issuer and the hub may differ.
const leeway = 30 * time.Second

// Public-key algorithms only: with "none" or an HMAC, anyone could sign.
var algorithms = []jose.SignatureAlgorithm{
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA, jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
}

// ErrRefused is wrapped by every error that is the token's fault. Any other
// error means that the hub could not find out, and the caller may try again.
var ErrRefused = errors.New("the token is refused")

func refused(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}

// Config is one platform whose tokens are accepted.
type Config struct {
	Name string
	Kind grants.Kind
	// URL is the issuer of an OIDC caller, or the API server of a Kubernetes one.
	URL       string
	Transport http.RoundTripper
	// Token reads the hub's own token for the API server.
	Token func() (exchange.Secret, error)
}

// An Identity is a verified caller.
type Identity struct {
	// Caller is the name of the platform that vouches for it.
	Caller  string
	Subject string
	Claims  jwt.Claims
}

// A Verifier checks callers' tokens. It is safe for concurrent use, and makes no
// request until it is given a token.
type Verifier struct {
	audience string
	issuers  map[string]*issuer
	clusters []*cluster
}

// New returns a Verifier that accepts tokens for the audience from these platforms.
func New(audience string, configs []Config) *Verifier {
	v := &Verifier{audience: audience, issuers: map[string]*issuer{}}
	for _, config := range configs {
		if config.Kind == grants.Kubernetes {
			v.clusters = append(v.clusters, newCluster(config, audience))
		} else {
			v.issuers[config.URL] = newIssuer(config)
		}
	}
	return v
}

// Verify returns whose token this is. With an error, the Identity holds what a
// good signature vouched for, which is for the log alone.
//
// isGranted decides no access. It lets those who have a grant go first when an
// API server must be spared.
func (v *Verifier) Verify(ctx context.Context, raw string, isGranted func(Identity) bool) (Identity, error) {
	t, err := parse(raw)
	if err != nil {
		return Identity{}, err
	}
	// Some issuers end their name with a slash, which the settings drop.
	claimedIssuer := t.claims.One("iss")
	if issuer, ok := v.issuers[strings.TrimSuffix(claimedIssuer, "/")]; ok {
		return issuer.verify(ctx, t, v.audience)
	}
	if len(v.clusters) > 0 && strings.HasPrefix(t.claims.One("sub"), accountPrefix) {
		return v.verifyPod(ctx, t, isGranted)
	}
	return Identity{}, refused("no caller has the issuer %.200q", text.Safe(claimedIssuer))
}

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
	case len(raw) > MaxTokenSize:
		return nil, refused("it is larger than the limit of %d KiB", MaxTokenSize>>10)
	case !text.IsToken(raw):
		return nil, refused("it holds spaces or control characters")
	}
	signed, err := jose.ParseSignedCompact(raw, algorithms)
	if err != nil {
		return nil, refused("it is not a JWT signed with a public key")
	}
	t := &token{raw: raw, signed: signed, payload: signed.UnsafePayloadWithoutVerification()}
	if t.claims, err = jwt.ParseClaims(t.payload); err != nil {
		return nil, refused("%v", err)
	}
	return t, nil
}

// checkClaims makes sure that the token is for this hub, and for now.
func (t *token) checkClaims(audience string) error {
	now := time.Now()
	expiry, hasExpiry := t.time("exp")
	notBefore, hasStart := t.time("nbf")
	switch {
	case !slices.Contains(t.claims["aud"], audience):
		return refused("its audience is %.200q, not %q", text.Safe(strings.Join(t.claims["aud"], " ")), audience)
	case !hasExpiry:
		return refused("it has no expiry")
	case now.After(expiry.Add(leeway)):
		return refused("it expired at %s", expiry.UTC().Format(time.RFC3339))
	case t.claims["nbf"] != nil && (!hasStart || now.Add(leeway).Before(notBefore)):
		return refused("it is not valid yet")
	}
	return nil
}

func (t *token) time(claim string) (_ time.Time, ok bool) {
	const farFuture = 1 << 40
	seconds, err := strconv.ParseFloat(t.claims.One(claim), 64)
	return time.Unix(int64(seconds), 0), err == nil && seconds >= 0 && seconds < farFuture
}
