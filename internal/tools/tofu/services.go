package tofu

import (
	"cmp"
	"maps"
	"net/url"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// needs sorts the blocks of one provider. Each pointer has the last block of its kind.
type needs struct {
	// ours are the blocks that log in with our variable.
	ours []root.Block
	// service needs the service's own address, since it names that or brings a login that the proxy would refuse.
	service *root.Block
	// exposed could send our variable to another server.
	exposed *root.Block
	// password has a login that our variable would replace.
	password *root.Block
	// unset lists the variables that would beat what the root says.
	unset []string
}

// ruleFor is nil for a block that does not read the target's variables.
func (c *Call) ruleFor(b root.Block) *providers.Block {
	for _, rule := range providers.Get(c.target.Provider).Blocks {
		if rule.Type == b.Type {
			return &rule
		}
	}
	return nil
}

// fitService leads a call through the target's proxy, unless its root needs the service's own address.
func (c *Call) fitService(fetch func(client.Target) string) {
	t, n := c.target, c.needs()
	provider, onlyKey := providers.Get(t.Provider), t.Upstream != ""
	if n.service == nil {
		c.target = variables.ThroughProxy(t)
	} else {
		c.target.URL, c.target.Upstream, c.target.Proxy = cmp.Or(t.Upstream, t.URL), "", ""
	}
	withhold := c.target.Upstream == "" && (onlyKey || n.exposed != nil)
	switch {
	case len(n.ours) == 0:
	case n.password != nil:
		c.stop(*n.password, "has a login of its own, which the token for "+describe(n.ours[0])+"would replace",
			"give both blocks a token or a login of their own, or put them in separate roots")
	case withhold && onlyKey:
		c.stop(*n.service, "would bypass the proxy of target {target}, whose token is never handed out",
			"remove the block's address and login to use the target, or give it both; proxy_addr: none hands it out")
	case withhold:
		c.stop(*n.exposed, "has an address or a login that only OpenTofu can work out, "+
			"so another server could get the token of target {target}",
			"remove the address to use the target, or write it and any login with text, variables and locals alone")
	default:
		for _, b := range n.ours {
			c.checkOurs(b)
		}
	}

	access := c.Access(c.target, "", maps.Clone(c.environment))
	maps.DeleteFunc(access.Environment, func(name, _ string) bool { return c.isChangedByScript(name) })
	variables.Refuse(access, &c.Problems)
	if provider.Blocks == nil {
		return
	}
	// The variables of a target without a proxy already hold all that it can give.
	if withhold {
		access.Token = providers.NoToken
	} else if t.Proxy != "" {
		access.Token = fetch(c.target)
	}
	own := variables.Of(access, c.Access(t, "", nil), &c.Problems)
	for name := range provider.Variables(access) {
		if own[name] != "" {
			c.set(name, own[name])
		}
	}
	for _, name := range n.unset {
		c.set(name, "")
	}
}

func (c *Call) needs() (n needs) {
	t := c.target
	for _, b := range c.blocks {
		rule := c.ruleFor(b)
		if rule == nil {
			continue
		}
		address, login := b.First(rule.Address), b.First(rule.Logins...)
		if c.isChangedByScript(rule.AddressVariable) {
			address = cmp.Or(address, c.environment[rule.AddressVariable])
		}
		if c.isChangedByScript(rule.TokenVariable) {
			login = cmp.Or(login, root.Computed)
		}
		if b.Has(rule.JWTLogin) {
			login = b.First(rule.JWTLogin + ".jwt")
		}
		if b.Has(rule.Tunnels...) {
			address = root.Computed
		}
		// Without our variable no password is replaced, and nothing of ours can go astray.
		if login == "" && b.Has(rule.Passwords...) {
			n.password, n.unset = &b, append(n.unset, rule.TokenVariable)
			login = "password"
			if b.Has(rule.Tunnels...) {
				n.unset = append(n.unset, rule.AddressVariable)
			}
		}
		isService := names(address, cmp.Or(t.Upstream, t.URL))
		// A target without a url has no address to hold the root to.
		isOther := address != "" && t.URL != "" && !isService && !names(address, "http://"+t.Proxy)
		switch {
		case login == "" && isOther && address != root.Computed:
			c.stopElsewhere(b, rule.Address, rule.Logins[0])
			continue
		case isOther && (login == "" || login == root.Computed):
			n.exposed = &b
		case login == "" && isService, login != "" && address == "":
			n.service = &b
		}
		if login == "" {
			n.ours = append(n.ours, b)
		}
	}
	return n
}

// names reports whether an address is that of a service. Argo CD's is a host and a port, with no path.
func names(address, service string) bool {
	if u, err := url.Parse(service); err == nil && !strings.Contains(address, "/") {
		address += u.Path
	}
	return transport.Within(address, service)
}

// checkOurs is for a block that gets the target, and still might not be able to use it.
func (c *Call) checkOurs(b root.Block) {
	t, provider := c.target, providers.Get(c.target.Provider)
	if provider.CheckBlock != nil {
		if cause, cure := provider.CheckBlock(t, b.Arguments); cause != "" {
			c.stop(b, cause, cure)
		}
	}
	c.warnIfUnverified(b)
	if b.Arguments[c.ruleFor(b).Address] == root.Computed && t.Upstream != "" {
		c.warn(b, "has an address that only OpenTofu can work out, so it gets only the key of target {target}",
			"remove the address to use the target, or write it with text, variables and locals alone")
	}
	hasSettings := t.CAFile+t.TLSServerName+t.HTTPSProxy+t.ClientCertFile != ""
	if provider.SystemRootsOnly && hasSettings && !b.Has("cert_file", "insecure") {
		c.warn(b, "uses no proxy, and no variable can give it the ca_file or other settings of target {target}",
			"with a broker running, remove its address and proxy_addr: none; "+
				"or name the CA in cert_file or SSL_CERT_FILE")
	}
}
