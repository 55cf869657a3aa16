package signing

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
)

const (
	// CertificateLife is how long the hub's certificate lasts. Each replica makes its own, in memory.
	CertificateLife = 30 * 24 * time.Hour

	// AuthorityLife is long, because outside the cluster someone has to copy an authority.
	AuthorityLife = 10 * Overlap
	// Overlap is how long before the end of an authority its successor is published.
	Overlap = 365 * 24 * time.Hour
)

// FindAuthority returns the oldest CA for host that has that long left, since most callers know that one.
// It returns the zero Key if there is none.
func FindAuthority(d state.Document, host string, left time.Duration) state.Key {
	for _, ca := range d.Authorities {
		if ca.Host == host && !isFromTheFuture(ca) && time.Since(ca.Created) < AuthorityLife-left {
			return ca
		}
	}
	return state.Key{}
}

// Issue makes a certificate for an authority's host.
func Issue(ca state.Key) (tls.Certificate, error) {
	issuer, err := parse(ca)
	if err != nil {
		return issuer, err
	}
	template := selfsigned.Server("tokenbroker hub", ca.Host)
	template.NotAfter = time.Now().Add(CertificateLife)
	cert, key, err := selfsigned.Issue(template, &issuer)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

// authorityFor describes a CA that is harmless among a service's roots, even if its key is stolen.
// A kind of name that no constraint mentions is free, so both kinds are always limited.
func authorityFor(host string) *x509.Certificate {
	ca := selfsigned.Server("tokenbroker hub CA " + time.Now().UTC().Format(time.DateTime))
	ca.NotAfter = time.Now().Add(AuthorityLife)
	ca.IsCA, ca.MaxPathLenZero, ca.KeyUsage = true, true, x509.KeyUsageCertSign
	ca.PermittedDNSDomainsCritical = true
	if ip, err := netip.ParseAddr(host); err == nil {
		ca.PermittedIPRanges = []*net.IPNet{{IP: ip.AsSlice(), Mask: net.CIDRMask(ip.BitLen(), ip.BitLen())}}
		host = "invalid" // RFC 6761 keeps this domain from ever naming anything.
	} else {
		ca.ExcludedIPRanges = []*net.IPNet{
			{IP: net.IPv4zero.To4(), Mask: net.CIDRMask(0, 32)}, {IP: net.IPv6zero, Mask: net.CIDRMask(0, 128)},
		}
	}
	ca.PermittedDNSDomains, ca.ExcludedDNSDomains = []string{host}, []string{"." + host}
	return ca
}
