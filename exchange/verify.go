package exchange

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	josejwt "github.com/go-jose/go-jose/v4/jwt"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// maxTokenSize keeps a token under Linux's limit for one variable, 128 KiB.
const maxTokenSize = 120 << 10

// unlimited is the life of a token that nothing bounds.
const unlimited time.Duration = math.MaxInt64

const checkIssuerHint = "check that issuer_url and audience name the right issuer, and what stands in front of it"

func (a *attempt) invalid(flaw, hint string) *Error {
	return a.Fail(TokenInvalid, `the token for "`+a.addressee+`" `+flaw, hint)
}

// verify turns the issuer's answer into the result.
func (a *attempt) verify(ctx context.Context) error {
	raw := a.answer.AccessToken
	// RFC 8693, section 2.2.1: access_token holds whichever type was requested.
	if a.Token == IDToken && a.answer.IssuedType != idTokenType {
		raw = a.answer.IDToken
	}
	_, payload, isSigned := jwt.Split(raw)
	claims := jwt.ParseObject(payload)
	// JSON can escape a secret in many ways, so the decoded claims are searched too, at every depth.
	readable := fmt.Sprintf("%s %v", payload, claims)
	switch {
	case raw == "":
		return a.invalid("is missing: the reply holds no ID token", "add openid to scopes, or set token to access")
	case len(raw) > maxTokenSize:
		return a.invalid("is larger than the limit of 120 KiB",
			"ask for groups_name in place of groups, or use a claim map")
	case !text.IsToken(raw):
		return a.invalid("holds spaces or control characters", checkIssuerHint)
	case strings.Contains(raw, a.subjectToken), text.HoldsAny(readable, text.Forms(a.subjectToken, a.clientSecret)):
		return a.invalid("is the subject token itself, or repeats that or the client's secret in a claim",
			"check that issuer_url names a real token issuer, have it leave that claim out, and replace the secret")
	}

	life := unlimited
	if seconds, err := a.answer.ExpiresIn.Int64(); err == nil {
		life = transport.Seconds(seconds)
	}
	if isSigned || a.Kind == Kanidm || a.Token == IDToken {
		claimed, err := a.verifyJWT(ctx, raw, claims)
		if err != nil {
			return err
		}
		life = min(life, claimed)
	}
	// Timestamps are cut to the second, so up to one is already gone.
	a.result = Token{
		Value: NewSecret(raw), IssuedAt: a.Sent, ExpiresAt: a.Sent.Add(life - time.Second),
		ClockSkew: a.ClockSkew(), Claims: jwt.Summarize(raw, a.subjectToken),
	}
	// Once it is five minutes old, the account's next exchange revokes it for services that introspect.
	if a.Kind == Kanidm && a.Token == AccessToken {
		a.result.RenewWithin = 4 * time.Minute
	}
	remaining := a.result.Remaining()
	switch {
	case life == unlimited:
		return a.invalid("has no known lifetime", "have the issuer send expires_in, or a JWT with exp")
	case remaining > 0:
		return a.checkRequiredClaims(claims)
	// After a slow reply, or a sleep in the middle of one, the next attempt may do better.
	case a.result.Lifetime()-remaining > 2*time.Second:
		return a.Fail(IssuerUnavailable, "the token expired on its way from "+a.server, "try again")
	}
	return a.invalid("had expired when it arrived", "check the issuer's clock and its token lifetime")
}

// verifyJWT returns the longest life that the token's own claims allow it.
func (a *attempt) verifyJWT(ctx context.Context, raw string, claims jwt.Object) (time.Duration, error) {
	token, err := a.verifySignature(ctx, raw)
	if err != nil {
		// The issuer may have rotated its keys.
		if err := a.fetchKeys(ctx); err != nil {
			return 0, err
		}
		token, err = a.verifySignature(ctx, raw)
	}
	// Either our clock or the one behind the Date header may be wrong. A token is
	// refused only when it is out of date on both.
	skew := a.ServerTime().Sub(a.Received)
	earlier, later := a.Received.Add(min(skew, 0)), a.Received.Add(max(skew, 0))
	var validity josejwt.Claims
	switch {
	case err != nil:
		return 0, a.invalid(fmt.Sprintf("is not signed by this issuer (%.400v)", err), checkIssuerHint)
	case !a.isAddressee(token.Audience, claims):
		return 0, a.invalid(fmt.Sprintf("is meant for another audience, %.200q", strings.Join(token.Audience, " ")),
			checkIssuerHint)
	case token.Expiry.IsZero():
		return 0, a.invalid("has no known lifetime", "have the issuer put exp in its tokens")
	case token.Claims(&validity) == nil && validity.NotBefore.Time().Sub(later) > time.Minute:
		return 0, a.invalid("is not valid yet", "check the issuer's clock")
	}
	// Without "iat", the second limit is centuries.
	return min(token.Expiry.Sub(earlier), token.Expiry.Sub(token.IssuedAt)), nil
}

// verifySignature has go-oidc check the signature and the issuer. Its StaticKeySet takes only algorithms
// with a public key, whatever the token names. It would trust the local clock, so it is not asked about times.
func (a *attempt) verifySignature(ctx context.Context, raw string) (*oidc.IDToken, error) {
	algorithm, _, _ := jwt.Split(raw)
	checks := &oidc.Config{SupportedSigningAlgs: []string{algorithm}, SkipClientIDCheck: true, SkipExpiryCheck: true}
	return oidc.NewVerifier(a.Issuer, &oidc.StaticKeySet{PublicKeys: a.keys}, checks).Verify(ctx, raw)
}

// isAddressee reports whether a token with this audience is for the party that the request named.
func (a *attempt) isAddressee(audience []string, claims jwt.Object) bool {
	isFor := func(name string) bool { return name != "" && slices.Contains(audience, name) }
	switch {
	case isFor(a.addressee), a.Kind == Generic && isFor(a.Resource):
		return true
	case a.Token == IDToken:
		// OpenID Connect Core, section 2: an ID token is for the client that asked.
		return isFor(a.ClientID)
	}
	// If the request named no audience, the issuer chose one. The token must then have been issued to this client.
	return a.Audience == "" && a.Resource == "" && cmp.Or(claims["azp"], claims["client_id"]) == a.ClientID
}
