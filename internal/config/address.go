package config

import (
	"net"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// url takes these schemes, of which the first is the default. For an empty or bad value it
// returns the empty URL. It never quotes the value, which may hold a password.
func (c *checker) url(v value, schemes ...string) *url.URL {
	raw := v.Text
	if !strings.Contains(raw, "://") {
		raw = schemes[0] + "://" + raw
	}
	example := "write it like " + schemes[0] + "://host.example.com"
	u, err := url.Parse(raw)
	switch {
	case v.Text == "":
	case err != nil || !text.IsToken(raw) || text.LooksLikeToken(u.Host) || !isHost(u.Hostname()) ||
		strings.HasSuffix(u.Host, ":") || u.Port() != "" && !isPort(u.Port()):
		c.wrong(v, "is not a URL", example)
	case !slices.Contains(schemes, u.Scheme):
		c.wrong(v, "must start with "+strings.Join(schemes, ":// or ")+"://", example)
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		c.wrong(v, "holds a user name, a password, or a ? or # part",
			"remove it; a proxy that needs a password belongs in the broker's HTTPS_PROXY, with proxy_addr set")
	default:
		host := strings.ToLower(u.Host)
		if u.Scheme == "https" {
			host = strings.TrimSuffix(host, ":443")
		}
		return &url.URL{Scheme: u.Scheme, Host: host, Path: strings.TrimSuffix(path.Clean("/"+u.Path), "/")}
	}
	return &url.URL{}
}

// isHost takes a name, or an IP address without a zone.
var isHost = regexp.MustCompile(`^([\w.-]+|[[:xdigit:]:.]+)$`).MatchString

func isPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

// issuerURL also takes the URLs that people copy from Kanidm's pages and from
// other clients' settings.
func (c *checker) issuerURL(v value, kind exchange.Kind) *url.URL {
	u := c.url(v, "https")
	u.Path, _, _ = strings.Cut(u.Path, "/.well-known/openid-configuration")
	if kind == exchange.Kanidm {
		if u.Path != "" && !strings.HasPrefix(u.Path+"/", "/oauth2/") && !strings.HasPrefix(u.Path+"/", "/ui/") {
			c.wrong(v, "has a path that is not Kanidm's",
				"give Kanidm's origin alone; for another server, set issuer_kind to generic")
		}
		u.Path = ""
	}
	return u
}

func (c *checker) serviceURL(v value, provider providers.Provider, allowHTTP bool) string {
	u := c.url(v, "https", "http")
	if u.Scheme == "http" {
		u.Host = strings.TrimSuffix(u.Host, ":80")
		if !allowHTTP && !transport.IsLoopback(u.Hostname()) {
			c.wrong(v, "is http://, so the token would cross the network in the clear",
				"use https://, or set allow_http to true on the target")
		}
	}
	u.Path = strings.TrimSuffix(u.Path, provider.APIPath)
	return u.String()
}

// origin is a URL without a path.
func (c *checker) origin(v value, schemes ...string) string {
	u := c.url(v, schemes...)
	if u.Path != "" {
		c.wrong(v, "has a path", "give only a scheme, a host name and perhaps a port")
	}
	return u.String()
}

func (c *checker) address(v value) string {
	if v.Text == "" {
		return ""
	}
	host, port, err := net.SplitHostPort(strings.TrimSuffix(strings.TrimPrefix(v.Text, "http://"), "/"))
	if err != nil || !isPort(port) || host != "" && !isHost(host) {
		c.wrong(v, "is not a host and a port", "write it like 127.0.0.1:8702")
		return ""
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

func (c *checker) proxyAddress(v value) string {
	if strings.EqualFold(v.Text, target.None) {
		return target.None
	}
	address := c.address(v)
	if host, _, _ := net.SplitHostPort(address); address != "" && !transport.IsLoopback(host) {
		c.wrong(v, "is not a loopback address",
			"write it like 127.0.0.1:8702: the proxy must not be reachable from other machines")
	}
	return address
}

// route makes sure that the files can be used now. The transport follows them from then on.
func (c *checker) route(ca, certificate, key value) transport.Route {
	route := transport.Route{CAFile: c.caFile(ca), ClientCertFile: c.path(certificate), ClientKeyFile: c.path(key)}
	if certificate.isSet() || key.isSet() {
		c.require("a certificate and its key go together; one file may hold both", certificate, key)
		if c.offline {
			return route
		}
		if _, err := transport.ReadKeyPair(route.ClientCertFile, route.ClientKeyFile); err != nil {
			c.wrong(certificate, "cannot be used with "+key.name+": "+err.Error(),
				"give the paths of a PEM certificate and its unencrypted key")
		}
	}
	return route
}

func (c *checker) caFile(v value) string {
	file := c.path(v)
	if file == "" || c.offline {
		return file
	}
	cure := "give the path of a PEM file that holds the CA's certificate"
	if c.asksHub() {
		cure += "; a root gets the hub's from the ConfigMap tokenbroker-hub-ca, " +
			"which the hub fills a minute or two after the root is added to the chart"
	}
	if _, err := transport.ReadRoots(file); err != nil {
		c.wrong(v, "cannot be read: "+err.Error(), files.Cure(err, cure))
	}
	return file
}

// vaultMount takes the path as `vault auth list` shows it, or as the API spells it.
func (c *checker) vaultMount(v value) string {
	mount := strings.TrimPrefix(strings.Trim(c.word(v), "/"), "auth/")
	if path.Clean("/"+mount) != "/"+mount || mount == "" || strings.ContainsAny(mount, `?#%\`) {
		c.forbid("is not the path of an auth method", "use a path from `vault auth list`, such as jwt", v)
	}
	return mount
}
