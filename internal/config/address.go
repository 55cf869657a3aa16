package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// url returns nil for an empty or bad value. It never quotes the value, which
// may hold a password.
func (c *checker) url(v value) *url.URL {
	if v.text == "" {
		return nil
	}
	const example = "write it like https://host.example.com"
	raw := v.text
	if !strings.Contains(raw, "://") {
		raw = "https://" + raw
	}
	u, err := url.Parse(raw)
	switch {
	case err != nil || !text.IsToken(raw) || text.LooksLikeToken(u.Host) || !isHost(u.Hostname()) ||
		strings.HasSuffix(u.Host, ":") || u.Port() != "" && !isPort(u.Port()):
		c.fail(v.wrong("is not a URL", example))
	case u.Scheme != "https" && u.Scheme != "http":
		c.fail(v.wrong("must start with https://", example))
	case u.User != nil:
		c.fail(v.wrong("holds a user name or password", "remove everything up to the @"))
	case u.RawQuery != "" || u.Fragment != "":
		c.fail(v.wrong("has a ? or # part", "remove it"))
	default:
		defaultPort := map[string]string{"https": ":443", "http": ":80"}[u.Scheme]
		host := strings.TrimSuffix(strings.ToLower(u.Host), defaultPort)
		return &url.URL{Scheme: u.Scheme, Host: host, Path: strings.TrimSuffix(path.Clean("/"+u.Path), "/")}
	}
	return nil
}

func isHost(host string) bool {
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Zone() == ""
	}
	return host != "" && strings.Trim(strings.ToLower(host), "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}

func isPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

// issuerURL also takes the URLs that people copy from Kanidm's pages and from
// other clients' settings.
func (c *checker) issuerURL(v value, kind exchange.Kind) string {
	u := c.url(v)
	if u == nil {
		return ""
	}
	if u.Scheme != "https" {
		c.fail(v.wrong("is http://, which would expose the API token", "use https://, with issuer_ca_file for a private CA"))
	}
	u.Path, _, _ = strings.Cut(u.Path, "/.well-known/openid-configuration")
	if kind == exchange.Kanidm {
		if first, _, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/"); first != "" && first != "oauth2" && first != "ui" {
			c.fail(v.wrong("has a path that is not Kanidm's", "give Kanidm's origin alone; for another server, set issuer_kind to generic"))
		}
		u.Path = ""
	}
	return u.String()
}

func (c *checker) serviceURL(v value, provider providers.Provider, allowHTTP bool) string {
	u := c.url(v)
	switch {
	case u == nil:
		return ""
	case u.Scheme == "https":
	case !allowHTTP && !transport.IsLoopback(u.Hostname()):
		c.fail(v.wrong("is http://, so the token would cross the network in the clear", "use https://, or set allow_http to true on the target"))
	}
	u.Path = strings.TrimSuffix(u.Path, provider.APIPath)
	return u.String()
}

func (c *checker) address(v value) string {
	if v.text == "" {
		return ""
	}
	host, port, err := net.SplitHostPort(strings.TrimSuffix(strings.TrimPrefix(v.text, "http://"), "/"))
	if err != nil || !isPort(port) || host != "" && !isHost(host) {
		c.fail(v.wrong("is not a host and a port", "write it like 127.0.0.1:8702"))
		return ""
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

func (c *checker) proxyAddress(v value) string {
	if strings.EqualFold(v.text, target.None) {
		return target.None
	}
	address := c.address(v)
	if host, _, _ := net.SplitHostPort(address); address != "" && !transport.IsLoopback(host) {
		c.fail(v.wrong("is not a loopback address", "write it like 127.0.0.1:8702: the proxy must not be reachable from other machines"))
	}
	return address
}

func (c *checker) distinctListeners(config *Config) {
	owners := map[string]string{config.MetricsAddr: "metrics_addr"}
	for _, t := range config.Targets {
		if t.ProxyAddr == "" || t.ProxyAddr == target.None || strings.HasSuffix(t.ProxyAddr, ":0") {
			continue
		}
		owner := "proxy_addr of target " + t.Name
		if other, taken := owners[t.ProxyAddr]; taken {
			c.fail(fault.Usage(fmt.Sprintf("%s and %s are both %s", other, owner, t.ProxyAddr), "give each its own port"))
		}
		owners[t.ProxyAddr] = owner
	}
}

// route makes sure that the files can be used now. The transport follows them from then on.
func (c *checker) route(ca, certificate, key value) transport.Route {
	route := transport.Route{CAFile: c.path(ca), ClientCertFile: c.path(certificate), ClientKeyFile: c.path(key)}
	if route.ClientCertFile == "" {
		c.unset("is set without its certificate", "set the client_cert_file that goes with it", key)
	} else if route.ClientKeyFile == "" {
		c.unset("is set without its key", "set the client_key_file that goes with it; one file may hold both", certificate)
	} else if _, err := route.ClientCertificate(); err != nil && !c.offline {
		c.fail(certificate.wrong("cannot be used with "+key.where+": "+err.Error(), "give the paths of a PEM certificate and its unencrypted key"))
	}
	if route.CAFile == "" || c.offline {
		return route
	}
	cure := "give the path of a PEM file that holds the CA's certificate"
	if c.asksHub {
		cure += "; a root gets the hub's from the ConfigMap tokenbroker-hub-ca, which an entry in the chart's roots adds"
	}
	if _, err := transport.ReadRoots(route.CAFile); errors.Is(err, transport.ErrNoCertificate) {
		c.fail(ca.wrong(err.Error(), cure))
	} else if err != nil {
		c.fail(ca.wrong("cannot be read: "+err.Error(), files.Cure(err, cure)))
	}
	return route
}

// tunnel reads the URL of a proxy. As in HTTPS_PROXY, the scheme defaults to http.
func (c *checker) tunnel(v value) string {
	if v.text == "" {
		return ""
	}
	scheme, address, hasScheme := strings.Cut(v.text, "://")
	if !hasScheme {
		scheme, address = "http", v.text
	}
	switch u, err := url.Parse(scheme + "://" + address); {
	case err != nil || !isHost(u.Hostname()) || u.Port() != "" && !isPort(u.Port()) || strings.Trim(u.RequestURI(), "/") != "" ||
		!slices.Contains([]string{"http", "https", "socks5"}, u.Scheme):
		c.fail(v.wrong("is not the URL of a proxy", "write it like http://bastion.example.com:3128 or socks5://127.0.0.1:1080"))
	case u.User != nil:
		c.fail(v.wrong("holds a user name or password, which would be written to the kubeconfig", "put that URL in the broker's HTTPS_PROXY, and set proxy_addr"))
	default:
		return u.Scheme + "://" + u.Host
	}
	return ""
}

func (c *checker) serverName(v value) string {
	if v.text != "" && !isHost(v.text) {
		c.fail(v.wrong("is not a host name", "write the name in the server's certificate, without a scheme or a port"))
	}
	return v.text
}

// vaultMount takes the path as `vault auth list` shows it, or as the API spells it.
func (c *checker) vaultMount(v value) string {
	mount := strings.TrimPrefix(strings.Trim(c.word(v), "/"), "auth/")
	if v.text != "" && (path.Clean("/"+mount) != "/"+mount || mount == "" || strings.ContainsAny(mount, `?#%\`)) {
		c.fail(v.wrong("is not the path of an auth method", "use a path from `vault auth list`, such as jwt"))
	}
	return mount
}
