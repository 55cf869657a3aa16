package config

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// MaxPairs bounds the tokens that a hub keeps: one for each target as each account.
const MaxPairs = 2000

// Hub is the checked `hub:` section.
type Hub struct {
	// URL has no path. It is also the audience that a caller's token must have.
	URL    string
	Listen string
	// CertFile and KeyFile are both empty if the hub makes its own certificate.
	CertFile, KeyFile string
	// ControllerNamespace is where tofu-controller runs.
	ControllerNamespace string
	State               HubState
	Keeper              Keeper
	// Accounts has the token's file of each account whose API token the operator supplies.
	Accounts map[string]string
	Callers  []Caller
	Policy   *grants.Policy
	// BadGrants says why some grants are not in Policy. They admit nobody, and the others serve on.
	BadGrants []error
}

// HubState is where the hub keeps its own secrets. At most one field is set.
type HubState struct{ Secret, Dir string }

// A Keeper is the service account that mints the other accounts' API tokens.
type Keeper struct {
	// Account is empty if the hub has no keeper.
	Account     string
	RotateEvery time.Duration
}

// A Caller is a platform whose tokens the hub accepts.
type Caller struct {
	Name string
	Kind grants.Kind
	// IssuerURL is for kind oidc.
	IssuerURL string
	// URL and TokenFile are for kind kubernetes. Each is empty for that of the hub's own pod.
	URL, TokenFile string
	CAFile         string
}

// hub checks the section against the other settings, which are checked already.
func (c *checker) hub(s *hubSettings, config *Config) *Hub {
	if s == nil {
		return nil
	}
	if config.FromHub {
		c.fail(s.section.wrong("cannot stand beside issuer_kind: hub",
			"that is for a caller's broker; the hub's own issuer is Kanidm, or a generic one"))
	}
	c.require(s.section, "url", s.URL,
		"set it to the hub's address as callers write it, such as https://tokenbroker.tokenbroker.svc")
	h := &Hub{
		URL:                 c.hubURL(s.URL),
		Listen:              cmp.Or(c.address(s.Listen), ":8443"),
		CertFile:            c.path(s.TLSCertFile),
		KeyFile:             c.path(s.TLSKeyFile),
		ControllerNamespace: cmp.Or(c.name(s.ControllerNamespace), "flux-system"),
		State:               HubState{Secret: c.name(s.state.Secret), Dir: c.path(s.state.Dir)},
		Keeper:              c.keeper(s, config),
		Accounts:            map[string]string{},
		Callers:             c.callers(s.callers),
	}
	for _, account := range s.accounts {
		c.require(account.section, "token_file", account.keys.TokenFile,
			"name its API token's file, or leave it to the keeper")
		h.Accounts[account.name] = c.path(account.keys.TokenFile)
	}
	// needsState is the last thing found that the hub could not keep without a state.
	needsState := ""
	if h.CertFile+h.KeyFile == "" {
		needsState = "the CA that it makes without tls_cert_file"
	} else {
		c.require(s.section, "tls_cert_file", s.TLSCertFile, "name the certificate of tls_key_file, or remove both")
		c.require(s.section, "tls_key_file", s.TLSKeyFile, "name the key of the hub's certificate")
	}
	if h.Keeper.Account != "" {
		needsState = "the keeper's token"
	}
	for _, t := range config.Targets {
		if t.Credential.Kind == target.Signed {
			needsState = "the keys that sign for target " + t.Name
			if t.Credential.Exchange.Audience == h.URL {
				c.fail(fault.Usage("target "+t.Name+" has hub.url as its audience, so its tokens could pass for a caller's",
					"set audience to the one that the service has generated"))
			}
		} else if isStatic(t) && t.VaultRole != "" {
			c.fail(fault.Usage("target "+t.Name+" is static and has vault_role, but a caller needs the JWT to log in, "+
				"and a static token never leaves the hub",
				"remove static_token_file, so that the hub exchanges for the JWT"))
		} else if isStatic(t) && t.URL == "" {
			c.fail(fault.Usage("target "+t.Name+" is static and has no url, so no caller of the hub could use it",
				"a static token never leaves the hub: set url to the service that the hub passes calls on to"))
		}
	}
	const stateCure = "write `state: {secret: tokenbroker-state}`, or outside Kubernetes `state: {dir: PATH}`"
	if h.State.Secret != "" && h.State.Dir != "" {
		c.fail(s.State.wrong("has both secret and dir", stateCure))
	} else if h.State == (HubState{}) && needsState != "" {
		c.fail(s.section.wrong("has no state in which to keep "+needsState, stateCure))
	}
	if h.addGrants(s, config.Targets); len(h.Policy.Pairs()) > MaxPairs {
		c.fail(s.Grants.wrong(fmt.Sprintf("name more than the limit of %d pairs of a target and an account", MaxPairs),
			"split them among several hubs"))
	}
	return h
}

// name is for what goes into a URL's path.
func (c *checker) name(v value) string {
	if v.text != "" && !isSafeName(v.text) {
		c.fail(v.wrong("is not a plain name", nameCure))
	}
	return v.text
}

func (c *checker) keeper(s *hubSettings, config *Config) Keeper {
	if s.Keeper.node == nil {
		return Keeper{}
	}
	if issuer := config.Shared.Exchange; issuer.Kind != exchange.Kanidm || issuer.IssuerURL == "" {
		c.fail(s.Keeper.wrong("needs Kanidm as the issuer",
			"set issuer_url to Kanidm's, or supply the tokens under accounts"))
	}
	// The keeper's token lasts 30 days, and at least half of that is left for an outage.
	every, _ := time.ParseDuration(cmp.Or(s.keeper.RotateEvery.text, "24h"))
	if every < 5*time.Second || every > 15*24*time.Hour {
		c.fail(s.keeper.RotateEvery.wrong("must be a duration from 5s to 360h", "remove it to get 24h"))
	}
	return Keeper{Account: cmp.Or(c.name(s.keeper.Account), "tokenbroker"), RotateEvery: every}
}

func (c *checker) require(section value, key string, v value, cure string) {
	if v.text == "" {
		c.fail(section.wrong("has no "+key, cure))
	}
}

func (c *checker) httpsURL(v value) *url.URL {
	u := c.url(v)
	if u != nil && u.Scheme != "https" {
		c.fail(v.wrong("is http://, so anyone on the network could pass as it", "use https://"))
	}
	return u
}

func (c *checker) hubURL(v value) string {
	u := c.httpsURL(v)
	switch {
	case u == nil:
		return ""
	case u.Path != "":
		c.fail(v.wrong("has a path", "give the hub a host name or a port of its own"))
	case strings.HasPrefix(u.Hostname()+".", "kubernetes.default."):
		c.fail(v.wrong("is the API server's audience, which every pod's default token has",
			"use the hub's own address"))
	}
	return u.String()
}

func (c *checker) callers(all []named[callerKeys]) (callers []Caller) {
	servers := map[string]string{}
	for _, one := range all {
		caller := c.caller(one.name, one.section, one.keys)
		server := string(caller.Kind) + " " + caller.IssuerURL + caller.URL
		if twin, taken := servers[server]; taken {
			c.fail(one.section.wrong("accepts the same tokens as caller "+twin,
				"keep one, and tell its tokens apart with grants"))
		}
		servers[server] = caller.Name
		callers = append(callers, caller)
	}
	return callers
}

func (c *checker) caller(name string, section value, keys callerKeys) Caller {
	c.require(section, "kind", keys.Kind, "set it to kubernetes or oidc")
	kind := grants.Kind(c.oneOf(keys.Kind, string(grants.Kubernetes), string(grants.OIDC)))
	caller := Caller{Name: name, Kind: kind, TokenFile: c.path(keys.TokenFile)}
	caller.CAFile = c.route(keys.CAFile, value{}, value{}).CAFile
	switch kind {
	case grants.Kubernetes:
		c.unset("is only for kind oidc", "remove it; url names the API server", keys.IssuerURL, keys.OwnerClaims)
		if u := c.httpsURL(keys.URL); u != nil {
			// The pod's own token must never go to another cluster by default.
			c.require(section, "token_file", keys.TokenFile,
				"name the hub's token for that API server, or remove url to use the hub's own cluster")
			caller.URL = u.String()
		}
	case grants.OIDC:
		c.unset("is only for kind kubernetes", "remove it; issuer_url names the issuer", keys.URL, keys.TokenFile)
		c.require(section, "issuer_url", keys.IssuerURL,
			"set it to the iss of the caller's tokens, such as https://git.example.com/api/actions")
		if u := c.httpsURL(keys.IssuerURL); u != nil {
			caller.IssuerURL = strings.TrimSuffix(u.String(), "/.well-known/openid-configuration")
		}
	}
	return caller
}
func isStatic(t target.Spec) bool { return t.Credential.Kind == target.Static }
