package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/providers"
)

// none turns off a parameter that has a default.
const none = "none"

func (c *checker) target(name string, s *targetKeys, shared Target) Target {
	var t Target
	if static := c.credential("static_token_file", s.StaticTokenFile, s.StaticToken); static.IsSet() {
		c.unset("has no effect with "+static.Setting+", which makes no exchange", "remove one of the two",
			s.Audience, s.Scopes, s.Token, s.RequireClaims, s.Resource, s.RequestedTokenType, s.Parameters, s.SubjectTokenFile, s.SubjectToken)
		t = Target{Static: true, Credential: static}
	} else {
		t = c.exchangingTarget(name, s, shared)
	}
	t.Name = name
	t.Provider = providers.Infer(cmp.Or(c.oneOf(s.Provider, providers.Names()...), providers.ForTarget(name).Name))
	t.ProxyAddr = c.proxyAddress(s.ProxyAddr)
	t.URL = c.serviceURL(s.URL, t, c.boolean(s.AllowHTTP))
	t.Route = c.serviceRoute(s, t.URL)
	t.Variables = c.variables(s.Variables)
	t.Namespace, t.VaultRole, t.VaultMount = c.word(s.Namespace), c.word(s.VaultRole), c.vaultMount(s.VaultMount)
	if t.Exchange.Kind == HubKind && !c.adopting {
		return t // The rest can be judged only once the hub has filled in what is missing here.
	}
	if !t.Provider.HasContext(t.URL) {
		c.unset("is only for a target with provider kubernetes and a url", "remove it", s.Namespace)
	}
	c.checkLogin(s, t)
	switch {
	case t.ProxyAddr != "" && t.Provider.NeedsLogin && t.VaultRole == "":
		c.fail(s.ProxyAddr.wrong("cannot work: provider "+t.Provider.Name+" sends its JWT in the body of a login", "set vault_role, or remove proxy_addr"))
	case t.ProxyAddr != "" && t.Provider.Key == nil:
		c.fail(s.ProxyAddr.wrong("cannot work: provider "+t.Provider.Name+" does not send its token in a header", "remove proxy_addr"))
	case t.ProxyAddr != "" && t.URL == "":
		c.fail(s.ProxyAddr.wrong("is set without url", "set url to the service that the proxy leads to"))
	}
	return t
}

func (c *checker) exchangingTarget(name string, s *targetKeys, t Target) Target {
	if own := c.credential("subject_token_file", s.SubjectTokenFile, s.SubjectToken); own.IsSet() {
		t.Credential = own
	}
	e := &t.Exchange
	e.Audience = cmp.Or(c.word(s.Audience), name)
	if e.Kind == HubKind {
		c.unset("has no effect with a hub, whose own settings decide what the token is", "remove it here, and set it at the hub", s.Scopes, s.Token,
			s.RequireClaims, s.Resource, s.RequestedTokenType, s.Parameters, s.SubjectTokenFile, s.SubjectToken)
		return t
	}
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
	} else if e.Token = cmp.Or(e.Token, exchange.AccessToken); e.Audience == none {
		if e.Audience = ""; e.Resource == "" && e.ClientID == "" {
			c.fail(s.Audience.wrong("is none, so nothing says whom the token must be for", "set resource or client_id"))
		}
	}
	c.requireIssuer("target "+name, t)
	return t
}

// requireIssuer wants all that an exchange needs. who is in need of it.
func (c *checker) requireIssuer(who string, t Target) {
	switch missing := !t.Credential.IsSet() && !c.withoutSecrets && !c.atHub; {
	case t.Exchange.IssuerURL == "" && t.Exchange.Kind == HubKind:
		c.fail(fault.Usage("issuer_url is not set", "set it to the hub's url"))
	case t.Exchange.IssuerURL == "" && (t.Credential.IsSet() || !c.withoutSecrets || c.offline):
		c.fail(fault.Usage("issuer_url is not set, and "+who+" needs an exchange",
			"set issuer_url, such as https://idm.example.com, or give the target a static_token_file"))
	case missing && t.Exchange.Kind == HubKind:
		c.fail(fault.Usage("subject_token_file is not set, and the hub needs the caller's own token",
			"set subject_token_file to a projected ServiceAccount token, subject_token_from to actions, or put the token in "+SubjectTokenVariable))
	case missing:
		c.fail(fault.Usage("subject_token_file is not set, and "+who+" needs an API token to exchange",
			"set subject_token_file, or put the token in "+SubjectTokenVariable+"; an empty variable counts as unset"))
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
	if slices.Equal(scopes, []string{none}) {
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
