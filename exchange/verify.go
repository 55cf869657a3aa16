package exchange

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	josejwt "github.com/go-jose/go-jose/v4/jwt"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// maxTokenSize keeps a token under Linux's limit for one variable, 128 KiB.
const maxTokenSize = 120 << 10

const checkIssuerHint = "check that issuer_url and audience name the right issuer, and what stands between it and this machine"

func (c *Client) invalid(flaw, hint string) *Error {
	return &Error{Code: TokenInvalid, Message: fmt.Sprintf("the token for %q %s", c.audience(), flaw), Hint: hint}
}

func (c *Client) verify(ctx context.Context, d *discovery, reply *tokenReply, credentials Credentials) (Token, *Error) {
	raw := reply.AccessToken
	// RFC 8693, section 2.2.1: access_token holds whichever type was requested.
	if c.config.Token == IDToken && reply.IssuedType != idTokenType {
		raw = reply.IDToken
	}
	switch {
	case raw == "":
		return Token{}, c.invalid("is missing: the reply holds no ID token", "add openid to scopes, or set token to access")
	case len(raw) > maxTokenSize:
		return Token{}, c.invalid("is larger than the limit of 120 KiB", "ask for groups_name in place of groups, or use a claim map")
	case !text.IsToken(raw):
		return Token{}, c.invalid("holds spaces or control characters", checkIssuerHint)
	case strings.Contains(raw, credentials.SubjectToken.Reveal()):
		return Token{}, c.invalid("is the subject token itself", "check that issuer_url names a real token issuer")
	case credentials.echoedIn(raw):
		return Token{}, c.invalid("repeats the subject token or the client's secret in a claim, where every tool could read it",
			"have the issuer leave that claim out, and replace the secret")
	}

	token := Token{Value: NewSecret(raw), IssuedAt: reply.Sent, ClockSkew: reply.ClockSkew()}
	// Once it is five minutes old, the account's next exchange revokes it for services that introspect.
	if c.config.Kind == Kanidm && c.config.Token == AccessToken {
		token.RenewWithin = 4 * time.Minute
	}
	var limits []time.Duration
	if seconds, err := reply.ExpiresIn.Int64(); err == nil {
		limits = append(limits, time.Duration(max(min(seconds, 1<<31), 0))*time.Second)
	}
	var claims claimSet
	if algorithm, _, signed := jwt.Split(raw); signed || c.config.Kind == Kanidm || c.config.Token == IDToken {
		verified, failure := c.verifySignature(ctx, d, raw, algorithm)
		if failure != nil {
			return Token{}, failure
		}
		claimed, failure := c.checkRegisteredClaims(d, verified, reply.Reply)
		if failure != nil {
			return Token{}, failure
		}
		limits = append(limits, claimed...)
		_ = verified.Claims(&claims) // Verify has parsed the same bytes.
		token.Claims = jwt.Summarize(raw, credentials.distinctiveSecrets()...)
	}
	if len(limits) == 0 {
		return Token{}, c.invalid("has no known lifetime", "have the issuer send expires_in, or a JWT with exp")
	}
	// Timestamps are cut to the second, so up to one is already gone.
	token.ExpiresAt = reply.Sent.Add(slices.Min(limits) - time.Second)
	if remaining := token.Remaining(); remaining <= 0 {
		// After a slow reply, or a sleep in the middle of one, the next attempt may do better.
		if waited := token.Lifetime() - remaining; waited > 2*time.Second {
			return Token{}, reply.Fail(IssuerUnavailable, "the token expired on its way from "+c.name(), "try again")
		}
		return Token{}, c.invalid("had expired when it arrived", "check the issuer's clock and its token lifetime")
	}
	if failure := c.checkRequiredClaims(claims); failure != nil {
		return Token{}, failure
	}
	return token, nil
}

func (c *Client) verifySignature(ctx context.Context, d *discovery, raw, algorithm string) (*oidc.IDToken, *Error) {
	if !slices.Contains(jwt.Algorithms, jose.SignatureAlgorithm(algorithm)) {
		return nil, c.invalid(fmt.Sprintf("is not signed with a public key (alg %.10q)", algorithm), checkIssuerHint)
	}
	// Verify flattens its errors and trusts the local clock, so it checks the
	// signature alone and checkRegisteredClaims does the rest.
	config := &oidc.Config{SupportedSigningAlgs: []string{algorithm}, SkipClientIDCheck: true, SkipIssuerCheck: true, SkipExpiryCheck: true}
	for fetched := false; ; fetched = true {
		if keys := c.keys.Load(); keys != nil {
			verified, err := oidc.NewVerifier(d.Issuer, &oidc.StaticKeySet{PublicKeys: *keys}, config).Verify(ctx, raw)
			if err == nil {
				return verified, nil
			}
		}
		if fetched {
			return nil, c.invalid("is malformed, or its signature matches none of the issuer's keys", checkIssuerHint)
		}
		// The issuer may have rotated its keys.
		if failure := c.fetchKeys(ctx, d); failure != nil {
			return nil, failure
		}
	}
}

// checkRegisteredClaims returns the upper bounds that the claims put on the token's life.
func (c *Client) checkRegisteredClaims(d *discovery, token *oidc.IDToken, r *transport.Reply) ([]time.Duration, *Error) {
	if token.Issuer != d.Issuer {
		return nil, c.invalid(fmt.Sprintf("comes from issuer %.200q, not %q", token.Issuer, d.Issuer), checkIssuerHint)
	}
	if !c.isAddressee(token) {
		return nil, c.invalid(fmt.Sprintf("is meant for another audience, %.200s", fmt.Sprintf("%q", token.Audience)), checkIssuerHint)
	}
	if token.Expiry.IsZero() {
		return nil, c.invalid("has no known lifetime", "have the issuer put exp in its tokens")
	}
	// Either our clock or the one behind the Date header may be wrong. A token is
	// refused only when it is out of date on both.
	earlier, later := r.ServerTime(), r.Received
	if later.Before(earlier) {
		earlier, later = later, earlier
	}
	var validity josejwt.Claims
	if token.Claims(&validity) == nil && validity.NotBefore.Time().After(later.Add(time.Minute)) {
		return nil, c.invalid("is not valid yet", "check the issuer's clock")
	}
	limits := []time.Duration{token.Expiry.Sub(earlier)}
	if !token.IssuedAt.IsZero() {
		limits = append(limits, token.Expiry.Sub(token.IssuedAt))
	}
	return limits, nil
}

// isAddressee reports whether the token is for the party that the request named.
func (c *Client) isAddressee(token *oidc.IDToken) bool {
	isFor := func(name string) bool { return name != "" && slices.Contains(token.Audience, name) }
	switch {
	case isFor(c.audience()):
		return true
	case c.config.Kind != Generic:
		return false
	case isFor(c.config.Resource):
		return true
	case c.config.Token == IDToken:
		// OpenID Connect Core, section 2: an ID token is for the client that asked.
		return isFor(c.config.ClientID)
	case c.config.Audience != "" || c.config.Resource != "":
		return false
	}
	// The request named no audience, so the issuer chose one. The token must then
	// say that it was issued to this client.
	var issuedTo struct {
		Party  string `json:"azp"`
		Client string `json:"client_id"`
	}
	return token.Claims(&issuedTo) == nil && cmp.Or(issuedTo.Party, issuedTo.Client) == c.config.ClientID
}
