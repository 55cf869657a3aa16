package doctor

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
	"github.com/tokenbroker/tokenbroker/internal/source"
)

func (e *examination) isKanidm() bool { return e.target.Exchange.Kind == exchange.Kanidm }

// checkIssuer reports whether an exchange is worth trying.
func (e *examination) checkIssuer(ctx context.Context, issuer source.Remote) bool {
	info, err := issuer.Discover(ctx)
	if !info.Answered {
		e.fail("issuer-connection", err)
		return false
	}
	e.pass("issuer-connection", "DNS and TLS work for "+e.target.Exchange.IssuerURL)
	switch {
	case !e.isKanidm():
	case info.TooOld:
		e.fail("kanidm-version", err)
		return false
	case info.KanidmVersion == "":
		e.add("kanidm-version", Warn, "the reply does not say", "check that issuer_url is Kanidm, and that no proxy drops X-KANIDM-VERSION")
	default:
		e.pass("kanidm-version", info.KanidmVersion)
	}
	if skew := info.ClockSkew; skew.Abs() >= source.NotableSkew {
		direction := "ahead of"
		if skew < 0 {
			direction = "behind"
		}
		e.add("clock", Warn, fmt.Sprintf("the issuer's clock is %s %s this one", skew.Abs(), direction),
			"turn on NTP on both; tokenbroker copes, but a service whose clock is as far off refuses the tokens")
	} else {
		e.pass("clock", fmt.Sprintf("within %s of the issuer's", max(skew.Abs(), 2*time.Second)))
	}
	if err != nil {
		e.fail("discovery", err)
		return false
	}
	e.pass("discovery", "issuer "+info.URL)
	return true
}

func (e *examination) checkToken(ctx context.Context) (exchange.Token, bool) {
	token, err := e.Fetch(ctx)
	if failure, ok := errors.AsType[*exchange.Error](err); ok && failure.MissingClaim != "" {
		e.pass("exchange", "the issuer granted a token")
		e.fail("claims", err)
		return token, false
	} else if err != nil {
		e.fail("exchange", err)
		return token, false
	}
	e.secrets = append(e.secrets, token.Value.Reveal())
	if token.ExpiresAt.IsZero() {
		return token, true
	}
	lifetime := token.Lifetime().Round(time.Second)
	if token.Claims.Algorithm == "" {
		e.pass("exchange", fmt.Sprintf("an opaque token, good for %s", lifetime))
		return token, true
	}
	e.pass("exchange", fmt.Sprintf("a verified %s token (%s), good for %s", e.target.Exchange.Token, token.Claims.Algorithm, lifetime))
	if e.isKanidm() && e.target.Exchange.Token == exchange.AccessToken {
		e.add("exchange", Warn, "once an access token is 5 minutes old, the account's next exchange revokes it for services that introspect it; tokenbroker renews it within 4",
			"if the service introspects and its tool reads the token only once, set proxy_addr")
	}
	e.learnName(token.Claims.Subject, token.Claims.Username)
	e.checkClaims(token.Claims)
	return token, true
}

func (e *examination) checkClaims(claims exchange.Claims) {
	wantsGroups := slices.ContainsFunc(e.target.Exchange.Scopes, func(scope string) bool { return strings.HasPrefix(scope, "groups") })
	switch lacksGroups := wantsGroups && len(claims.Groups) == 0; {
	case lacksGroups && e.isKanidm() && e.target.Exchange.Token == exchange.AccessToken:
		e.fail("claims", fault.New(client.TokenInvalid,
			"the access token has no groups and no name: Kanidm puts them in the ID token only",
			"set token to id; if the service goes by the account's UUID alone, drop groups from scopes"))
	case lacksGroups:
		e.add("claims", Warn, "scopes asks for groups, but the token has none", "have the issuer add a groups claim, or drop the scope")
	default:
		e.pass("claims", fmt.Sprintf("%s; groups: %s", cmp.Or(claims.Username, claims.Subject), Groups(claims.Groups)))
	}
}
