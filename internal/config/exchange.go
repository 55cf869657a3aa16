package config

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// shared is the Credential that each exchanging target starts from.
func (c *checker) shared(s *Settings) target.Credential {
	top := &s.top
	kind := exchange.Kind(cmp.Or(c.oneOf(top.IssuerKind, "kanidm", "generic", string(HubKind)), "kanidm"))
	if kind != exchange.Generic {
		c.unset("is only for a generic issuer", "remove it, or set issuer_kind to generic",
			top.ClientID, top.ClientSecretFile, top.ClientSecret, top.ClientAuth, top.SubjectTokenType)
	}
	shared := target.Credential{
		Kind:         source.Exchanged,
		Secret:       c.secret("subject_token_file", top.SubjectTokenFile, top.SubjectToken),
		ClientSecret: c.secret("client_secret_file", top.ClientSecretFile, top.ClientSecret),
		Issuer:       c.route(top.IssuerCAFile, top.IssuerClientCertFile, top.IssuerClientKeyFile),
		Exchange: exchange.Config{
			ClientAuth:       exchange.ClientAuth(c.oneOf(top.ClientAuth, "basic", "post")),
			Kind:             kind,
			IssuerURL:        c.issuerURL(top.IssuerURL, kind),
			ClientID:         c.word(top.ClientID),
			SubjectTokenType: c.tokenType(top.SubjectTokenType),
		},
	}
	if shared.Issuer.CA = s.sources.IssuerCA; kind == HubKind {
		shared.Kind, shared.Issuer.Replicated = source.FromHub, true
	}
	if issuer, err := url.Parse(shared.Exchange.IssuerURL); err == nil && top.IssuerAddress.text != "" {
		shared.Issuer.Host, shared.Issuer.Address = transport.HostPort(issuer), c.address(top.IssuerAddress)
	}
	if shared.Exchange.ClientID == "" {
		c.unset("is set without client_id", "set client_id", top.ClientSecretFile, top.ClientSecret, top.ClientAuth)
	}
	if c.oneOf(top.SubjectTokenFrom, "actions") != "" {
		c.unset("has no effect with subject_token_from", "remove one of the two", top.SubjectTokenFile, top.SubjectToken)
		shared.Secret = target.Secret{Setting: "subject_token_from", FromActions: true}
		if kind == exchange.Kanidm {
			c.fail(top.SubjectTokenFrom.wrong("cannot work with Kanidm, which exchanges only its own API tokens",
				"run a hub, and set issuer_kind to hub"))
		}
	}
	return shared
}

// exchanged completes the shared Credential with a target's own keys.
func (c *checker) exchanged(name string, s *targetKeys, credential target.Credential) target.Credential {
	if own := c.secret("subject_token_file", s.SubjectTokenFile, s.SubjectToken); own.IsSet() {
		credential.Secret = own
	}
	e := &credential.Exchange
	e.Audience = cmp.Or(c.word(s.Audience), name)
	e.Parameters = c.parameters(s.Parameters)
	e.Scopes = c.scopes(s.Scopes)
	e.Token = exchange.TokenKind(c.oneOf(s.Token, "id", "access"))
	e.RequireClaims = c.claims(s.RequireClaims)
	e.Resource = c.word(s.Resource)
	e.RequestedTokenType = c.tokenType(s.RequestedTokenType)
	if e.Kind == exchange.Kanidm {
		e.Token = cmp.Or(e.Token, exchange.IDToken)
		c.checkForKanidm(name, s, e)
		c.unset("is only for a generic issuer", "remove it", s.Parameters)
	} else if e.Token = cmp.Or(e.Token, exchange.AccessToken); e.Audience == target.None {
		if e.Audience = ""; e.Resource == "" && e.ClientID == "" {
			c.fail(s.Audience.wrong("is none, so nothing says whom the token must be for", "set resource or client_id"))
		}
	}
	c.requireIssuer("target "+name, credential)
	return credential
}

// requireIssuer wants all that an exchange needs. who is in need of it.
func (c *checker) requireIssuer(who string, credential target.Credential) {
	hasURL, hasSecret := credential.Exchange.IssuerURL != "", credential.Secret.IsSet()
	switch isMissing := !hasSecret && !c.withoutSecrets && !c.isHub; {
	case !hasURL && credential.Kind == source.FromHub:
		c.fail(fault.Usage("issuer_url is not set", "set it to the hub's url"))
	case !hasURL && (hasSecret || !c.withoutSecrets || c.offline):
		c.fail(fault.Usage("issuer_url is not set, and "+who+" needs an exchange",
			"set issuer_url, such as https://idm.example.com, or give the target a static_token_file"))
	case isMissing && credential.Kind == source.FromHub:
		c.fail(fault.Usage("subject_token_file is not set, and the hub needs the caller's own token",
			"set subject_token_file to a projected ServiceAccount token, subject_token_from to actions, or put the token in "+
				target.SubjectTokenVariable))
	case isMissing:
		c.fail(fault.Usage("subject_token_file is not set, and "+who+" needs an API token to exchange",
			"set subject_token_file, or put the token in "+target.SubjectTokenVariable+"; an empty variable counts as unset"))
	}
}

func (c *checker) checkForKanidm(name string, s *targetKeys, e *exchange.Config) {
	// Kanidm finds a client by any case, then compares the audience with its lower-case name.
	e.Audience = strings.ToLower(e.Audience)
	const letters = "abcdefghijklmnopqrstuvwxyz"
	switch {
	case strings.IndexAny(e.Audience, letters) != 0 || strings.Trim(e.Audience, letters+"0123456789-_.") != "" || len(e.Audience) > 64:
		c.fail(fault.Usage(cmp.Or(s.Audience.where, "the audience of target "+name)+" cannot be the name of a Kanidm client",
			"set audience to a name from `kanidm system oauth2 list`"))
	case len(e.Scopes) == 0:
		c.fail(s.Scopes.wrong("is empty, and Kanidm needs a scope", "remove it to get `openid groups`"))
	case e.Token == exchange.IDToken && !slices.Contains(e.Scopes, "openid"):
		c.fail(s.Scopes.wrong("lacks openid, without which Kanidm issues no ID token", "add openid, or set token to access"))
	case e.RequestedTokenType != "" && !strings.HasSuffix(e.RequestedTokenType, ":access_token"):
		c.fail(s.RequestedTokenType.wrong("is refused by Kanidm", "remove it; token picks the ID or the access token"))
	}
}

// parameters may add to the exchange's form, and may replace nothing in it.
func (c *checker) parameters(v value) map[string]string {
	parameters := c.singlePairs(v)
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		if exchange.IsProtocolField(name) {
			c.fail(v.wrong("cannot hold "+text.Quoted(name)+", a field of the protocol itself", "remove it, and use that field's own setting if it has one"))
		}
	}
	return parameters
}

func (c *checker) scopes(v value) []string {
	if v.text == "" {
		return []string{"openid", "groups"}
	}
	scopes := v.list()
	if slices.Equal(scopes, []string{target.None}) {
		return nil
	}
	for _, scope := range scopes {
		c.word(value{where: "each scope in " + v.where, text: scope})
	}
	return scopes
}

// claims takes a YAML mapping, or the `a=x,b=y` that fits a variable.
func (c *checker) claims(v value) map[string][]string {
	const cure = "write `require_claims: {name: value}`, or name=value,name=value in a variable"
	claims := v.pairs
	if v.text != "" {
		claims = map[string][]string{}
		v.text = strings.NewReplacer(" = ", "=", ": ", "=", "{", "", "}", "").Replace(v.text)
		for _, pair := range v.list() {
			name, want, _ := strings.Cut(pair, "=")
			claims[name] = append(claims[name], want)
		}
	}
	for name, wanted := range claims {
		if name == "" || len(wanted) == 0 || slices.Contains(wanted, "") {
			c.fail(v.wrong("has a claim without a name or a value: "+text.Quoted(name), cure))
		}
	}
	return claims
}
