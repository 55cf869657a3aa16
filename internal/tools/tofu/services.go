package tofu

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Route is how one call reaches a target whose tools take an address and a token from variables.
type Route struct {
	// Target has the address to give: that of its Proxy if it has one, and otherwise the service's.
	Target client.Target
	// Withhold means that the call gets neither the token nor the key.
	Withhold bool
	// Unset lists the variables that would beat what the root says.
	Unset []string
}

// needs sorts the blocks of one provider. Each field but ours has the last block of its kind.
type needs struct {
	// ours are the blocks that log in with our variable.
	ours []root.Block
	// service needs the service's own address, since it names that or brings a login that the proxy would refuse.
	service *root.Block
	// exposed could send our variable to another server.
	exposed *root.Block
	// password has a login that our variable would replace.
	password *root.Block
}

// ruleFor is nil for a block that does not read the target's variables.
func ruleFor(t client.Target, b root.Block) *providers.Block {
	for _, rule := range providers.Get(t.Provider).Blocks {
		if rule.Type == b.Type {
			return &rule
		}
	}
	return nil
}

// Route leads a call through the target's proxy, unless its root needs the service's own address.
func (c *Call) Route(t client.Target) Route {
	route := Route{Target: variables.ThroughProxy(t)}
	n := c.needs(t, &route)
	onlyKey := t.Upstream != ""
	if n.service != nil {
		route.Target = t
		route.Target.Proxy = ""
		if onlyKey {
			route.Target.URL, route.Target.Upstream, route.Target.CAFile = t.Upstream, "", ""
		}
	}
	isDirect := route.Target.Upstream == ""
	route.Withhold = isDirect && (onlyKey || n.exposed != nil)
	switch {
	case isDirect && c.unread != nil && providers.Get(t.Provider).Blocks != nil:
		c.stopUnread(t)
	case len(n.ours) == 0:
	case n.password != nil:
		c.stop(t, *n.password, "has a login of its own, which the token for "+n.ours[0].String()+" would replace",
			"give both blocks a token or a login of their own, or put them in separate roots")
	case isDirect && onlyKey:
		c.stop(t, *n.service, "would bypass the proxy of target {target}, whose token is never handed out",
			"remove the block's address and login to use the target, or give it both; proxy_addr: none hands it out")
	case route.Withhold:
		c.stop(t, *n.exposed, "has an address or a login that only OpenTofu can work out, "+
			"so another server could get the token of target {target}",
			"remove the address to use the target, or write it and any login with text, variables and locals alone")
	default:
		for _, b := range n.ours {
			c.checkOurs(route.Target, b)
		}
	}
	return route
}

func (c *Call) needs(t client.Target, route *Route) (n needs) {
	for _, b := range c.blocks {
		rule := ruleFor(t, b)
		if rule == nil {
			continue
		}
		address, login := cmp.Or(b.First(rule.Address), c.ChangedByScript[rule.AddressVariable]), b.First(rule.Logins...)
		if _, changed := c.ChangedByScript[rule.TokenVariable]; changed {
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
			login, n.password, route.Unset = "password", &b, append(route.Unset, rule.TokenVariable)
			if b.Has(rule.Tunnels...) {
				route.Unset = append(route.Unset, rule.AddressVariable)
			}
		}
		isService := names(address, cmp.Or(t.Upstream, t.URL))
		// A target without a url has no address to hold the root to.
		isOther := address != "" && t.URL != "" && !isService && !names(address, "http://"+t.Proxy)
		switch {
		case login == "" && isOther && address != root.Computed:
			c.stopElsewhere(t, b, rule.Address, rule.Logins[0])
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
func (c *Call) checkOurs(t client.Target, b root.Block) {
	provider := providers.Get(t.Provider)
	if provider.CheckBlock != nil {
		if cause, cure := provider.CheckBlock(providers.Access{Target: t}, b.Arguments); cause != "" {
			c.stop(t, b, cause, cure)
		}
	}
	c.warnIfUnverified(t, b)
	if b.Arguments[ruleFor(t, b).Address] == root.Computed && t.Upstream != "" {
		c.warn(t, b, "has an address that only OpenTofu can work out, so it gets only the key of target {target}",
			"remove the address to use the target, or write it with text, variables and locals alone")
	}
	hasSettings := t.CAFile+t.TLSServerName+t.HTTPSProxy+t.ClientCertFile != ""
	if provider.SystemRootsOnly && hasSettings && !b.Has("cert_file", "insecure") {
		c.warn(t, b, "uses no proxy, and no variable can give it the ca_file or other settings of target {target}",
			"with a broker running, remove its address and proxy_addr: none; "+
				"or name the CA in cert_file or SSL_CERT_FILE")
	}
}
