package source

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// checkExchange goes on past a failure wherever later links can still be judged.
func (d *Diagnosis) checkExchange(ctx context.Context, hasSecret bool, issuer *exchange.Client) {
	d.CheckWriteAccess(false)
	info, err := issuer.Discover(ctx)
	d.checkIssuer(info, err)
	if hasSecret && err == nil {
		d.checkToken(ctx)
	} else {
		d.Skip("exchange", "needs the links above")
	}
}

// checkIssuer puts the outcome of discovery under the link that it concerns.
func (d *Diagnosis) checkIssuer(info exchange.IssuerInfo, err error) {
	if !info.Answered {
		d.Fail("issuer-connection", err)
		return
	}
	d.Pass("issuer-connection", "DNS and TLS work for "+d.Target.Credential.Exchange.IssuerURL)
	if info.ClockSkew.Abs() >= NotableSkew {
		d.Warn("clock", "the issuer's clock is "+DescribeSkew(info.ClockSkew)+" this one",
			"turn on NTP on both; tokenbroker copes, but a service whose clock is as far off refuses the tokens")
	} else {
		d.Pass("clock", "close to the issuer's")
	}
	if info.TooOld {
		d.Fail("kanidm-version", err)
		return
	}
	if info.KanidmVersion != "" {
		d.Pass("kanidm-version", info.KanidmVersion)
	}
	if err != nil {
		d.Fail("discovery", err)
	} else {
		d.Pass("discovery", "issuer "+info.URL)
	}
}

// getToken reports whether it has got one. A failure goes under the given name, unless it concerns the claims.
func (d *Diagnosis) getToken(ctx context.Context, name string) bool {
	token, err := d.Renew(ctx)
	if err != nil {
		if fault.From(err).MissingClaim != "" {
			name = "claims"
		}
		d.Fail(name, err)
		return false
	}
	d.Token, d.secrets = token, append(d.secrets, token.Value.Reveal())
	return true
}

func (d *Diagnosis) checkToken(ctx context.Context) {
	// A token that does not expire came from no exchange.
	if !d.getToken(ctx, "exchange") || d.Token.ExpiresAt.IsZero() {
		return
	}
	asked, claims := d.Target.Credential.Exchange, d.Token.Claims
	life := ", good for " + d.Token.Lifetime().Round(time.Second).String()
	if claims.Algorithm == "" {
		d.Pass("exchange", "an opaque token"+life)
		return
	}
	d.Pass("exchange", fmt.Sprintf("a verified %s token (%s)%s", asked.Token, claims.Algorithm, life))
	isKanidmsAccessToken := d.IsKanidm() && asked.Token == exchange.AccessToken
	if isKanidmsAccessToken {
		d.Warn("exchange", "once an access token is 5 minutes old, the account's next exchange revokes it "+
			"for services that introspect it; tokenbroker renews it within 4",
			"if the service introspects and its tool reads the token only once, set proxy_addr")
	}
	isGroupsScope := func(scope string) bool { return strings.HasPrefix(scope, "groups") }
	switch {
	case len(claims.Groups) > 0 || !slices.ContainsFunc(asked.Scopes, isGroupsScope):
		d.Pass("claims", cmp.Or(claims.Username, claims.Subject)+"; groups: "+text.Groups(claims.Groups))
	case isKanidmsAccessToken:
		d.Fail("claims", fault.New(fault.TokenInvalid,
			"the access token has no groups and no name: Kanidm puts them in the ID token only",
			"set token to id; if the service goes by the account's UUID alone, drop groups from scopes"))
	default:
		d.Warn("claims", "scopes asks for groups, but the token has none",
			"have the issuer add a groups claim, or drop the scope")
	}
}
