package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

type discoverFunc func(context.Context) (exchange.IssuerInfo, error)

// checkIssuer reports whether an exchange is worth trying.
func (d *Diagnosis) checkIssuer(ctx context.Context, discover discoverFunc) bool {
	info, err := discover(ctx)
	if !info.Answered {
		d.Fail("issuer-connection", err)
		return false
	}
	d.Pass("issuer-connection", "DNS and TLS work for "+d.Target.Credential.Exchange.IssuerURL)
	switch {
	case !d.IsKanidm():
	case info.TooOld:
		d.Fail("kanidm-version", err)
		return false
	case info.KanidmVersion == "":
		d.Add("kanidm-version", client.Warn, "the reply does not say", "check that issuer_url is Kanidm, and that no proxy drops X-KANIDM-VERSION")
	default:
		d.Pass("kanidm-version", info.KanidmVersion)
	}
	if skew := info.ClockSkew; skew.Abs() >= NotableSkew {
		direction := "ahead of"
		if skew < 0 {
			direction = "behind"
		}
		d.Add("clock", client.Warn, fmt.Sprintf("the issuer's clock is %s %s this one", skew.Abs(), direction),
			"turn on NTP on both; tokenbroker copes, but a service whose clock is as far off refuses the tokens")
	} else {
		d.Pass("clock", fmt.Sprintf("within %s of the issuer's", max(skew.Abs(), 2*time.Second)))
	}
	if err != nil {
		d.Fail("discovery", err)
		return false
	}
	d.Pass("discovery", "issuer "+info.URL)
	return true
}

func (d *Diagnosis) checkToken(ctx context.Context) {
	token, err := d.Renew(ctx)
	if failure, ok := errors.AsType[*exchange.Error](err); ok && failure.MissingClaim != "" {
		d.Pass("exchange", "the issuer granted a token")
		d.Fail("claims", err)
		return
	} else if err != nil {
		d.Fail("exchange", err)
		return
	}
	d.Token, d.secrets = token, append(d.secrets, token.Value.Reveal())
	if token.ExpiresAt.IsZero() {
		return
	}
	lifetime := token.Lifetime().Round(time.Second)
	if token.Claims.Algorithm == "" {
		d.Pass("exchange", fmt.Sprintf("an opaque token, good for %s", lifetime))
		return
	}
	d.Pass("exchange", fmt.Sprintf("a verified %s token (%s), good for %s", d.Target.Credential.Exchange.Token, token.Claims.Algorithm, lifetime))
	if d.IsKanidm() && d.Target.Credential.Exchange.Token == exchange.AccessToken {
		d.Add("exchange", client.Warn, "once an access token is 5 minutes old, the account's next exchange revokes it for services that introspect it; tokenbroker renews it within 4",
			"if the service introspects and its tool reads the token only once, put it behind the proxy with proxy_addr")
	}
	d.LearnName(token.Claims.Subject, token.Claims.Username)
	d.checkClaims(token.Claims)
}

func (d *Diagnosis) checkClaims(claims exchange.Claims) {
	wantsGroups := slices.ContainsFunc(d.Target.Credential.Exchange.Scopes, func(scope string) bool { return strings.HasPrefix(scope, "groups") })
	switch lacksGroups := wantsGroups && len(claims.Groups) == 0; {
	case lacksGroups && d.IsKanidm() && d.Target.Credential.Exchange.Token == exchange.AccessToken:
		d.Fail("claims", fault.New(client.TokenInvalid,
			"the access token has no groups and no name: Kanidm puts them in the ID token only",
			"set token to id; if the service goes by the account's UUID alone, drop groups from scopes"))
	case lacksGroups:
		d.Add("claims", client.Warn, "scopes asks for groups, but the token has none", "have the issuer add a groups claim, or drop the scope")
	default:
		d.Pass("claims", fmt.Sprintf("%s; groups: %s", cmp.Or(claims.Username, claims.Subject), text.Groups(claims.Groups)))
	}
}
