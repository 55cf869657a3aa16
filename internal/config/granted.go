package config

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// Granted is the settings of a hub's caller with the targets that have these names,
// if it lists none itself. They have the fingerprints that Adopt would give them.
func (c *Config) Granted(names []string) *Config {
	if !c.FromHub || len(c.Targets) > 0 {
		return c
	}
	s := *c.settings
	s.targets, s.takesAll = map[string]*targetKeys{}, true
	if s.setTargets("the hub", names) != nil {
		return c
	}
	return s.check(&checker{withoutSecrets: c.withoutSecrets})
}

// Adopt completes the targets with what the hub says of them. A key that is set
// here wins, and the hub's are checked as strictly as any other.
func (c *Config) Adopt(reply hubwire.Targets) (*Config, error) {
	granted, names := map[string]hubwire.Target{}, []string{}
	for _, t := range reply.Targets {
		granted[t.Name], names = t, append(names, t.Name)
	}
	local, check, adopted := c.Granted(names), &checker{adopting: true}, *c
	adopted.Targets, adopted.FromHub, adopted.HubCaller = nil, false, text.Safe(reply.Caller)
	if len(local.Targets) == 0 {
		return nil, fault.New(client.AccessDenied, "the hub lists no usable target for "+adopted.HubCaller, "look at the hub's grants")
	}
	for _, own := range local.Targets {
		if own.Static { // It has a credential of its own, and nothing to do with the hub.
			adopted.Targets = append(adopted.Targets, own)
			continue
		}
		theirs, ok := granted[own.Exchange.Audience]
		if !ok {
			return nil, fault.New(client.AccessDenied, fmt.Sprintf("the hub does not grant target %s to %s", own.Exchange.Audience, adopted.HubCaller),
				fmt.Sprintf("add it to that caller's grant at the hub, or use one of those that it has: %.500s", strings.Join(names, ", ")))
		}
		t := check.target(own.Name, completed(*local.settings.targets[own.Name], theirs), c.Shared)
		if t.Route.CAFile == "" {
			t.Route.CA = transport.Certificates([]byte(theirs.CA))
		}
		if t.Variables == nil {
			t.Variables = map[string]string{}
		}
		for name, template := range check.variables(value{where: "variables of target " + theirs.Name + " at the hub", pairs: asPairs(theirs.Variables)}) {
			t.Variables[name] = cmp.Or(t.Variables[name], template)
		}
		if theirs.Static {
			t.Relay, t.relayRoute = t.Exchange.IssuerURL+hubwire.ProxyPath+theirs.Name, c.Issuer
		}
		// A command can then recognise this broker without asking the hub.
		t.ownFingerprint, t.fingerprintWithoutSecrets = own.Fingerprint, own.fingerprintWithoutSecrets
		adopted.Targets = append(adopted.Targets, t)
	}
	check.distinctListeners(&adopted)
	return &adopted, cmp.Or(check.problems...)
}

func completed(keys targetKeys, theirs hubwire.Target) *targetKeys {
	said := map[string]string{
		"provider": theirs.Provider, "url": theirs.URL, "proxy_addr": theirs.ProxyAddr, "namespace": theirs.Namespace,
		"tls_server_name": theirs.TLSServerName, "https_proxy": theirs.HTTPSProxy, "vault_role": theirs.VaultRole, "vault_mount": theirs.VaultMount,
	}
	if keys.URL.text == "" {
		said["allow_http"] = "true" // The hub has judged its own url.
	}
	if theirs.Static {
		said["proxy_addr"] = cmp.Or(theirs.ProxyAddr, "127.0.0.1:0")
	}
	for _, f := range fieldsOf(&keys) {
		if f.text == "" && said[f.key] != "" {
			*f.value = value{where: f.key + " of target " + theirs.Name + " at the hub", text: said[f.key]}
		}
	}
	return &keys
}

func asPairs(single map[string]string) map[string][]string {
	pairs := map[string][]string{}
	for name, content := range single {
		pairs[name] = []string{content}
	}
	return pairs
}

// Reached is the target as its proxy and doctor reach it, which for a static target
// of a hub is through the hub's own proxy.
func (t Target) Reached() Target {
	if t.Relay == "" {
		return t
	}
	authorize := t.Provider.Authorize
	t.URL, t.Route = t.Relay, t.relayRoute
	t.Provider.Authorize = func(r *http.Request, credential string) {
		authorize(r, credential)
		// The hub keeps the scheme, and a forge's LFS server takes an API token only as Basic.
		if _, _, basic := r.BasicAuth(); !basic {
			r.Header.Set("Authorization", "Bearer "+credential)
		}
	}
	return t
}
