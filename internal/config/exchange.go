package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// sharedCredential reads the top-level keys of the issuer and the secrets.
func (c *checker) sharedCredential() target.Credential {
	top := c.top
	kind := exchange.Kind(cmp.Or(c.oneOf(top.IssuerKind, "kanidm", "generic", "hub"), "kanidm"))
	if kind != exchange.Generic {
		c.forbid("is only for a generic issuer", "remove it, or set issuer_kind to generic",
			top.ClientID, top.SubjectTokenType)
	}
	if !top.ClientID.isSet() {
		c.forbid("is set without client_id", "set client_id, with issuer_kind generic",
			top.ClientSecretFile, top.ClientSecret, top.ClientAuth)
	}
	issuer := c.issuerURL(top.IssuerURL, kind)
	shared := target.Credential{
		Kind:         source.Exchanged,
		Secret:       c.secret("subject_token_file", top.SubjectTokenFile, top.SubjectToken),
		ClientSecret: c.secret("client_secret_file", top.ClientSecretFile, top.ClientSecret),
		Issuer:       c.route(top.IssuerCAFile, top.IssuerClientCertFile, top.IssuerClientKeyFile),
		Exchange: exchange.Config{
			ClientAuth:       exchange.ClientAuth(c.oneOf(top.ClientAuth, "basic", "post")),
			Kind:             kind,
			IssuerURL:        issuer.String(),
			ClientID:         c.word(top.ClientID),
			SubjectTokenType: c.tokenType(top.SubjectTokenType),
		},
	}
	shared.Issuer.CA = c.sources.IssuerCA
	if top.IssuerAddress.isSet() {
		shared.Issuer.Host, shared.Issuer.Address = transport.HostPort(issuer), c.address(top.IssuerAddress)
	}
	if c.oneOf(top.SubjectTokenFrom, "actions") != "" {
		c.forbid("has no effect with subject_token_from", "remove one of the two",
			top.SubjectTokenFile, top.SubjectToken)
		shared.Secret = target.Secret{Setting: "subject_token_from", FromActions: true}
		if kind == exchange.Kanidm {
			c.wrong(top.SubjectTokenFrom, "cannot work with Kanidm, which exchanges only its own API tokens",
				"run a hub, and set issuer_kind to hub")
		}
	}
	if kind == HubKind {
		shared.Kind, shared.Issuer.Replicated = source.FromHub, true
		c.require("set it to the hub's url", top.IssuerURL)
		c.requireSecret(shared.Secret, "the hub needs the caller's own token: "+
			"name a projected ServiceAccount token, set subject_token_from to actions")
	}
	return shared
}

// requireSecret wants a subject token. At a hub a grant may name an account instead.
func (c *checker) requireSecret(secret target.Secret, cure string) {
	if !secret.IsSet() && !c.withoutSecrets && !c.isHub() {
		c.wrong(c.top.SubjectTokenFile, "is not set",
			cure+", or put the token in TOKENBROKER_SUBJECT_TOKEN; an empty variable counts as unset")
	}
}

// exchanged completes the shared Credential with a target's own keys.
func (c *checker) exchanged(name string, s *targetKeys) target.Credential {
	credential := c.shared
	if own := c.secret("subject_token_file", s.SubjectTokenFile, s.SubjectToken); own.IsSet() {
		credential.Secret = own
	}
	// A target that lacks its secrets may be a static one, which needs no issuer.
	if credential.Secret.IsSet() || !c.withoutSecrets || c.offline {
		c.require("target "+name+" needs an exchange: set issuer_url, such as https://idm.example.com, "+
			"or give the target a static_token_file", c.top.IssuerURL)
	}
	c.requireSecret(credential.Secret, "target "+name+" needs an API token to exchange: name its file")
	e := &credential.Exchange
	e.Audience = c.word(s.Audience.or(name))
	e.Parameters = c.parameters(s.Parameters)
	if scopes := s.Scopes.or("openid groups").list(); strings.Join(scopes, " ") != target.None {
		e.Scopes = scopes
	}
	e.Token = exchange.TokenKind(c.oneOf(s.Token, "id", "access"))
	e.RequireClaims = c.pairs(s.RequireClaims)
	e.Resource = c.word(s.Resource)
	e.RequestedTokenType = c.tokenType(s.RequestedTokenType)
	if e.Kind == exchange.Kanidm {
		c.name(s.Audience) // It names a client, and goes into the path of that client's metadata.
		// Kanidm finds a client by any case, then compares the audience with its lower-case name.
		e.Audience, e.Token = strings.ToLower(e.Audience), cmp.Or(e.Token, exchange.IDToken)
		if len(e.Scopes) == 0 || e.Token == exchange.IDToken && !slices.Contains(e.Scopes, "openid") {
			c.wrong(s.Scopes, "lacks openid, without which Kanidm issues no ID token",
				"add openid, or set token to access and name another scope")
		}
		c.forbid("is only for a generic issuer", "remove it", s.Parameters)
		return credential
	}
	e.Token = cmp.Or(e.Token, exchange.AccessToken)
	if e.Audience == target.None {
		e.Audience = ""
		if e.Resource == "" && e.ClientID == "" {
			c.wrong(s.Audience, "is none, so nothing says whom the token must be for", "set resource or client_id")
		}
	}
	return credential
}

// parameters may add to the exchange's form, and may replace nothing in it.
func (c *checker) parameters(v value) map[string]string {
	parameters := c.singlePairs(v)
	for name := range parameters {
		if exchange.IsProtocolField(name) {
			c.wrong(v, "cannot hold "+text.Quoted(name)+", a field of the protocol itself",
				"remove it, and use that field's own setting if it has one")
		}
	}
	return parameters
}
