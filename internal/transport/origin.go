package transport

import (
	"cmp"
	"net"
	"net/url"
	"strings"
	"unicode"
)

// HostPort is the address at which a URL is dialled, in lower case and always with its port.
func HostPort(u *url.URL) string {
	// Only ASCII is folded: the Kelvin sign must not become a k.
	host := strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, u.Hostname())
	port := "443"
	if u.Scheme == "http" {
		port = "80"
	}
	return net.JoinHostPort(host, cmp.Or(u.Port(), port))
}

// Origin is the same for all spellings of one scheme, host and port.
func Origin(u *url.URL) string { return u.Scheme + "://" + HostPort(u) }

// Within reports whether an address is at or below base. An address without a scheme takes that of base.
func Within(address, base string) bool {
	outer, err := url.Parse(base)
	if err != nil || outer.Host == "" {
		return false
	}
	if !strings.Contains(address, "://") {
		address = outer.Scheme + "://" + address
	}
	inner, err := url.Parse(address)
	return err == nil && Origin(inner) == Origin(outer) &&
		strings.HasPrefix(inner.Path+"/", strings.TrimSuffix(outer.Path, "/")+"/")
}

// IsLoopback reports whether host, without a port, can only mean this machine.
func IsLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}
