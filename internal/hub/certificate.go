package hub

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"path/filepath"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// noCertificate fails each handshake. A hub has it until it first reaches its state.
var noCertificate = &certificate{Certificate: tls.Certificate{Leaf: new(x509.Certificate)}}

// A certificate is what the hub serves.
type certificate struct {
	tls.Certificate
	// roots are what callers should trust, in PEM.
	roots string
	// authorityEnd is when the hub's own CA expires. It is zero for a certificate from files.
	authorityEnd time.Time
}

// renewCertificate issues the hub's own certificate anew, if it has that kind. That is cheap enough to do at each
// look at the state, so the certificate follows the authority and the clock with no schedule of its own. It works
// from memory, so an outage of the state cannot let a certificate expire. Until there is an authority, the last stays.
func (h *Hub) renewCertificate() error {
	old := h.certificate.Load()
	saved, settings := h.saved(), h.settings()
	issuer := signing.FindAuthority(saved, settings.Host(), signing.CertificateLife)
	if settings.CertFile != "" || issuer.Host == "" {
		return nil
	}
	pair, err := signing.Issue(issuer)
	if err == nil {
		// If a reload has put in a certificate from files meanwhile, that one stays.
		h.certificate.CompareAndSwap(old, &certificate{pair, saved.Roots(), issuer.Created.Add(signing.AuthorityLife)})
	}
	return err
}

// loadCertificate reads the certificate from its files, if it has any. If they are bad, the last good one stays.
func (h *Hub) loadCertificate() error {
	settings := h.settings()
	if settings.CertFile == "" {
		return h.renewCertificate()
	}
	pair, err := transport.ReadKeyPair(settings.CertFile, settings.KeyFile)
	if err != nil {
		return fault.Usage("cannot read the hub's certificate and its key: "+err.Error(),
			"tls_cert_file must hold the hub's certificate in PEM, and tls_key_file its key, without a passphrase")
	}
	// cert-manager puts its CA beside the certificate. Without that file, the end of the chain will do.
	beside, _ := files.ReadLimited(filepath.Join(filepath.Dir(settings.CertFile), "ca.crt"), config.MaxFileSize)
	last := transport.EncodeCertificate(pair.Certificate[len(pair.Certificate)-1])
	h.certificate.Store(&certificate{Certificate: pair, roots: cmp.Or(string(beside), string(last))})
	return nil
}

// check says why callers who trust the roots would refuse the certificate. It takes the chain on trust.
func (c *certificate) check(host string) error {
	if c == noCertificate {
		return fault.New(fault.IssuerUnavailable, "the hub has no certificate, since it has not reached its state",
			"mend the state; the hub keeps trying")
	}
	itself := x509.NewCertPool()
	itself.AddCert(c.Leaf)
	if _, err := c.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: itself}); err != nil {
		return fault.Usage(err.Error(), "the certificate must be current, and name the host of hub.url")
	}
	return nil
}
