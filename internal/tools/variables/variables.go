// Package variables works out the environment that points one target's tools at it, finds the
// inherited variables that would win over that, and writes variables for a shell or a CI job.
package variables

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/providers"
)

// Problems are the reasons why a tool would not act as a target's account, at the target's address.
// doctor shows them all, where a command stops at the first that is no warning.
type Problems []client.Check

// Stop adds a problem that keeps the tool from starting. In both texts, {target} stands for the target's name.
func (p *Problems) Stop(target, message, hint string) {
	p.add(client.Check{Target: target, Result: client.Fail, Code: fault.BadRequest}, message, hint)
}

// Warn adds a problem that does not.
func (p *Problems) Warn(target, message, hint string) {
	p.add(client.Check{Target: target, Result: client.Warn}, message, hint)
}

func (p *Problems) add(check client.Check, message, hint string) {
	named := strings.NewReplacer("{target}", check.Target).Replace
	check.Name, check.Message, check.Hint = "tools", text.Safe(named(message)), text.Safe(named(hint))
	if !slices.Contains(*p, check) {
		*p = append(*p, check)
	}
}

// ThroughProxy is a target as it looks to a tool that uses its proxy, if it has one.
func ThroughProxy(t client.Target) client.Target {
	if t.Proxy != "" && t.Upstream == "" {
		t.Upstream, t.URL = t.URL, "http://"+t.Proxy
		t.CAFile, t.TLSServerName, t.HTTPSProxy, t.ClientCertFile, t.ClientKeyFile = "", "", "", "", ""
	}
	return t
}

// Of returns the variables of a target's provider, with the target's own on top. The provider's get
// the address and the token of access. The others get those of plain, which is what `token` gives.
// A variable that needs a token is empty if there is none. The template "none" drops a variable.
func Of(access, plain providers.Access, problems *Problems) Environment {
	own := Environment(providers.Get(access.Provider).Variables(access))
	for name, template := range access.Variables {
		from := plain
		if _, provided := own[name]; provided {
			from = access
		}
		if own[name] = fill(name, template, from, problems); template == target.None {
			delete(own, name)
		}
	}
	// A tool that knows the service's address by itself would send the key there, and get a bare 401.
	if all := fmt.Sprint(access.Variables); plain.Upstream != "" && plain.ProxyAddr == "" && plain.Token != "" &&
		strings.Contains(all, "{token") && !strings.Contains(all, "{url}") {
		problems.Warn(access.Name, "the variables of target {target} hold a key that works only at its proxy",
			"give the tool {url} as its address, or set proxy_addr: none to hand out the token")
	}
	return own
}

// SpareLoopback returns the variables that keep a tool such as curl from sending a
// call for the broker's proxy to the machine's HTTP proxy. Go's clients never do.
func SpareLoopback(e Environment) Environment {
	const loopback = "127.0.0.1"
	hosts := cmp.Or(e["no_proxy"], e["NO_PROXY"])
	proxies := e["http_proxy"] + e["HTTP_PROXY"] + e["all_proxy"] + e["ALL_PROXY"]
	if proxies == "" || hosts == "*" || slices.Contains(strings.Split(hosts, ","), loopback) {
		return nil
	}
	with := func(hosts string) string { return strings.TrimPrefix(hosts+","+loopback, ",") }
	return Environment{"no_proxy": with(hosts), "NO_PROXY": with(cmp.Or(e["NO_PROXY"], hosts))}
}

func fill(name, template string, a providers.Access, problems *Problems) string {
	var pairs []string
	values := Environment{"{token}": a.Token, "{token_file}": a.TokenFile, "{url}": a.URL, "{ca_file}": a.CAFile}
	for placeholder, value := range values.Sorted {
		if value == "" && strings.Contains(template, placeholder) {
			// The token is empty only where the command can do without it.
			if placeholder != "{token}" {
				problems.Stop(a.Name,
					"the variable "+name+" of target {target} needs "+placeholder+", which has no value",
					"set url on the target for {url}, or set ca_file and proxy_addr: none for {ca_file}; "+
						"only a running broker keeps {token_file}: use `tokenbroker run` or `serve`")
			}
			return ""
		}
		pairs = append(pairs, placeholder, value)
	}
	return strings.NewReplacer(pairs...).Replace(template)
}

// Refuse stops a command at each variable in a.Environment that would win over the target's own.
func Refuse(a providers.Access, problems *Problems) {
	own, overrides := Of(a, a, new(Problems)), providers.Get(a.Provider).Overrides
	for name, value := range Environment(a.Environment).Sorted {
		if _, isOwn := own[name]; !isOwn && value != "" && overrides(a, name, value) {
			problems.Stop(a.Name,
				name+" is set, and would override the identity, the address or the TLS check of target {target}",
				"unset "+name+"; if the target needs one, set its ca_file, tls_server_name or https_proxy")
		}
	}
	if _, _, err := ClientCertificate(a.Target); err != nil {
		problems.Stop(a.Name, err.Message, err.Hint)
	}
}

// ClientCertificate reads the files that a target's tools present, if it has any.
func ClientCertificate(t client.Target) (certificate, key []byte, failure *fault.Error) {
	if t.ClientCertFile == "" {
		return nil, nil, nil
	}
	certificate, err := os.ReadFile(t.ClientCertFile)
	if err == nil {
		key, err = os.ReadFile(t.ClientKeyFile)
	}
	if err != nil {
		failure = fault.Usage(fmt.Sprintf("tools cannot read the client certificate of target %s: %v", t.Name, err),
			"let them read it at the same path, or set proxy_addr on the target, which keeps the key in the broker")
	}
	return certificate, key, failure
}
