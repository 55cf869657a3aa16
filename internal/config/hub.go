package config

import (
	"cmp"
	"fmt"
	"net/url"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/grants"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Hub is the checked `hub:` section.
type Hub struct {
	// URL has no path. It is also the audience that a caller's token must have.
	URL               string
	Listen            string
	CertFile, KeyFile string
	Callers           []Caller
	Policy            *grants.Policy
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
		c.fail(s.section.wrong("cannot stand beside issuer_kind: hub", "that is for a caller's broker; the hub's own issuer is Kanidm, or a generic one"))
	}
	c.require(s.section, "url", s.URL, "set it to the hub's address as callers write it, such as https://tokenbroker.tokenbroker.svc")
	c.require(s.section, "tls_cert_file", s.TLSCertFile, "the hub serves only HTTPS: name its certificate")
	c.require(s.section, "tls_key_file", s.TLSKeyFile, "name the key of the hub's certificate")
	h := &Hub{
		URL: c.hubURL(s.URL), Listen: cmp.Or(c.address(s.Listen), ":8443"), CertFile: c.path(s.TLSCertFile), KeyFile: c.path(s.TLSKeyFile),
		Callers: c.callers(s.callers),
	}
	var names []string
	for _, t := range config.Targets {
		if names = append(names, t.Name); t.Static && t.VaultRole != "" {
			c.fail(fault.Usage("target "+t.Name+" is static and has vault_role, but a caller needs the JWT to log in, and a static token never leaves the hub",
				"remove static_token_file, so that the hub exchanges for the JWT"))
		} else if t.Static && t.ProxyAddr == "" {
			c.fail(fault.Usage("target "+t.Name+" is static and has no proxy_addr, so no caller of the hub could use it",
				"a static token never leaves the hub: set url, and proxy_addr to where each caller's broker is to serve the target"))
		}
	}
	h.Policy = c.policy(s.grants, h.Callers, names)
	return h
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
		c.fail(v.wrong("is the API server's audience, which every pod's default token has", "use the hub's own address"))
	}
	return u.String()
}

func (c *checker) callers(all []namedCaller) (callers []Caller) {
	servers := map[string]string{}
	for _, keys := range all {
		caller := c.caller(keys)
		server := string(caller.Kind) + " " + caller.IssuerURL + caller.URL
		if twin, taken := servers[server]; taken {
			c.fail(keys.section.wrong("accepts the same tokens as caller "+twin, "keep one, and tell its tokens apart with grants"))
		}
		servers[server] = caller.Name
		callers = append(callers, caller)
	}
	return callers
}

func (c *checker) caller(keys namedCaller) Caller {
	c.require(keys.section, "kind", keys.Kind, "set it to kubernetes or oidc")
	kind := grants.Kind(c.oneOf(keys.Kind, string(grants.Kubernetes), string(grants.OIDC)))
	caller := Caller{Name: keys.name, Kind: kind, CAFile: c.route(keys.CAFile, value{}, value{}).CAFile, TokenFile: c.path(keys.TokenFile)}
	switch kind {
	case grants.Kubernetes:
		c.unset("is only for kind oidc", "remove it; url names the API server", keys.IssuerURL)
		if u := c.httpsURL(keys.URL); u != nil {
			// The pod's own token must never go to another cluster by default.
			c.require(keys.section, "token_file", keys.TokenFile, "name the hub's token for that API server, or remove url to use the hub's own cluster")
			caller.URL = u.String()
		}
	case grants.OIDC:
		c.unset("is only for kind kubernetes", "remove it; issuer_url names the issuer", keys.URL, keys.TokenFile)
		c.require(keys.section, "issuer_url", keys.IssuerURL, "set it to the iss of the caller's tokens, such as https://git.example.com/api/actions")
		if u := c.httpsURL(keys.IssuerURL); u != nil {
			caller.IssuerURL = strings.TrimSuffix(u.String(), "/.well-known/openid-configuration")
		}
	}
	return caller
}

func (c *checker) policy(all []listedGrant, callers []Caller, targets []string) *grants.Policy {
	known := map[string]grants.Caller{}
	for _, caller := range callers {
		known[caller.Name] = grants.Caller{Kind: caller.Kind, IssuerURL: caller.IssuerURL}
	}
	var list []grants.Grant
	isTaken := map[string]bool{}
	for i, keys := range all {
		name := cmp.Or(keys.Name.text, fmt.Sprint("grant ", i+1))
		switch {
		case keys.Match.text != "":
			c.fail(keys.Match.wrong("must be a mapping", "write it as `match: {claim: value}`, with a space after each colon"))
		case len(name) > 100 || name != text.Safe(name):
			c.fail(keys.Name.wrong("is not fit for the audit log", "use a short name on one line"))
		case isTaken[name]:
			c.fail(keys.section.wrong("has the name of an earlier grant", "rename one, so that the audit log tells them apart"))
		}
		isTaken[name] = true
		list = append(list, grants.Grant{Name: name, Caller: keys.Caller.text, Match: keys.Match.pairs, Targets: keys.Targets.list()})
	}
	policy, problems := grants.Compile(list, known, targets)
	for _, problem := range problems {
		c.fail(all[problem.Grant].section.wrong(problem.Message, problem.Hint))
	}
	return policy
}
