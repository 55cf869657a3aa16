package tofu

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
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
	// HasBlocks is false for any other kind of target, whose variables no root changes.
	HasBlocks bool
	// Withhold means that the call gets neither the token nor the key.
	Withhold bool
	// Unset lists the variables that would beat what the root says.
	Unset []string
}

// needs sums up the blocks of one provider. Each field but ours names the last block of its kind.
type needs struct {
	// ours are the blocks that log in with our variable.
	ours []root.Block
	// service needs the service's own address, since it names that or brings a login that the proxy would refuse.
	service string
	// exposed could send our variable to another server.
	exposed string
	// password has a login that our variable would replace.
	password string
}

func ruleFor(provider providers.Provider, b root.Block) (providers.Block, bool) {
	i := slices.IndexFunc(provider.Blocks, func(rule providers.Block) bool { return rule.Type == b.Type })
	if i < 0 {
		return providers.Block{}, false
	}
	return provider.Blocks[i], true
}

// Route leads a call through the target's proxy, unless its root needs the service's own address.
func (c *Call) Route(t client.Target) Route {
	route := Route{Target: variables.ThroughProxy(t), HasBlocks: providers.Get(t.Provider).Blocks != nil}
	n := c.needs(t, &route)
	onlyKey := t.Upstream != ""
	if n.service != "" {
		route.Target = t
		route.Target.Proxy = ""
		if onlyKey {
			route.Target.URL, route.Target.Upstream, route.Target.CAFile = t.Upstream, "", ""
		}
	}
	isDirect := route.Target.Upstream == ""
	route.Withhold = isDirect && (onlyKey || n.exposed != "")
	switch {
	case isDirect && route.HasBlocks && c.unread != nil:
		c.stopUnread(t.Name)
	case len(n.ours) == 0:
	case n.password != "":
		c.Problems.Stop(t.Name, fmt.Sprintf("%s has a login of its own, which the token for %s would replace", n.password, n.ours[0]),
			"give both blocks a token or a login of their own, or put them in separate roots")
	case isDirect && onlyKey:
		c.Problems.Stop(t.Name, fmt.Sprintf("%s would bypass the proxy of target %s, whose token is never handed out", n.service, t.Name),
			"remove the block's address and login to use the target, or give it both; proxy_addr: none hands the token out")
	case route.Withhold:
		c.Problems.Stop(t.Name, fmt.Sprintf("%s has an address or a login that only OpenTofu can work out, so another server could get the token of target %s", n.exposed, t.Name),
			"remove the address to use the target, or write it and any login with text, variables and locals alone")
	default:
		c.checkOurs(route.Target, n.ours)
	}
	return route
}

func (c *Call) needs(t client.Target, route *Route) (n needs) {
	for _, b := range c.blocks {
		rule, found := ruleFor(providers.Get(t.Provider), b)
		if !found {
			continue
		}
		address, login := cmp.Or(b.First(rule.Address), c.Kept[rule.AddressVariable]), b.First(rule.Logins...)
		if _, kept := c.Kept[rule.TokenVariable]; kept {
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
			login, n.password, route.Unset = "password", b.String(), append(route.Unset, rule.TokenVariable)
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
			n.exposed = b.String()
		case login == "" && isService, login != "" && address == "":
			n.service = b.String()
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

// checkOurs finds the blocks that get the target and still could not use it.
func (c *Call) checkOurs(t client.Target, blocks []root.Block) {
	provider := providers.Get(t.Provider)
	for _, b := range blocks {
		if provider.CheckBlock != nil {
			if cause, cure := provider.CheckBlock(providers.Access{Target: t}, b.Arguments); cause != "" {
				c.Problems.Stop(t.Name, b.String()+" "+cause, cure)
			}
		}
		c.warnIfUnverified(t, b)
		if rule, _ := ruleFor(provider, b); b.Arguments[rule.Address] == root.Computed && t.Upstream != "" {
			c.Problems.Warn(t.Name, fmt.Sprintf("%s has an address that only OpenTofu can work out, so it gets only the key to the proxy of target %s", b, t.Name),
				"remove "+rule.Address+" to use the target, or write it with text, variables and locals alone")
		}
		if provider.SystemRootsOnly && t.CAFile+t.TLSServerName+t.HTTPSProxy+t.ClientCertFile != "" && !b.Has("cert_file", "insecure") {
			c.Problems.Warn(t.Name, fmt.Sprintf("%s does not use a proxy, and no variable can give it the ca_file or the other network settings of target %s", b, t.Name),
				"remove its address and proxy_addr: none, with a broker running; or name the CA in cert_file or SSL_CERT_FILE")
		}
	}
}
