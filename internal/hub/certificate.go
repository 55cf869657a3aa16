package hub

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// The hub's own certificate is replaced when it has this long left.
const renewalMargin = signing.CertificateLife * 2 / 3

var errNoCertificate = fault.New(fault.IssuerUnavailable,
	"the hub has no certificate, since it has not reached its state", "mend the state; the hub keeps trying")

// A certificate is what the hub serves. Only the goroutine that watches the files replaces it.
type certificate struct {
	tls.Certificate
	// roots are what callers should trust, in PEM.
	roots string
	// issuer is the hub's own authority. It is zero for a certificate from files.
	issuer state.Key
}

func (h *Hub) getCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if served := h.certificate.Load(); served != nil {
		return &served.Certificate, nil
	}
	return nil, errNoCertificate
}

func (h *Hub) useCertificate(next certificate) {
	if old := h.certificate.Swap(&next); old != nil && !old.Leaf.Equal(next.Leaf) {
		h.Log.Info("serving a new certificate", "expires_at", next.Leaf.NotAfter.Format(time.RFC3339))
	}
	h.metrics.certificateExpiry.Set(float64(next.Leaf.NotAfter.Unix()))
}

// renewCertificate issues the hub's own certificate, if it has that kind and one is due. It works from memory,
// so an outage of the state cannot let a certificate expire. Until there is an authority, the last one stays.
func (h *Hub) renewCertificate() error {
	saved, settings := h.saved(), h.snapshot().config.Hub
	issuer := signing.Authorities(saved.Authorities).Find(settings.Host(), signing.CertificateLife)
	old, roots := h.certificate.Load(), saved.Roots()
	isCurrent := old != nil && old.roots == roots && old.issuer.Certificate == issuer.Certificate &&
		time.Until(old.Leaf.NotAfter) > renewalMargin && time.Now().After(old.Leaf.NotBefore)
	if isCurrent || settings.CertFile != "" || issuer.Host == "" {
		return nil
	}
	pair, err := signing.Issue(issuer)
	if err == nil {
		h.useCertificate(certificate{pair, roots, issuer})
	}
	return err
}

// loadCertificate reads the certificate from its files, if it has any. If they are bad, the last good one stays.
func (h *Hub) loadCertificate() error {
	settings := h.snapshot().config.Hub
	if settings.CertFile == "" {
		return h.renewCertificate()
	}
	const hint = "tls_cert_file must hold the hub's certificate in PEM, " +
		"and tls_key_file its key, without a passphrase"
	certPEM, certErr := files.ReadLimited(settings.CertFile, config.MaxFileSize)
	keyPEM, keyErr := files.ReadLimited(settings.KeyFile, config.MaxFileSize)
	if err := errors.Join(certErr, keyErr); err != nil {
		return fault.Usage("cannot read the hub's certificate: "+err.Error(), hint)
	}
	pair, err := tls.X509KeyPair([]byte(text.Decode(certPEM)), []byte(text.Decode(keyPEM)))
	if err != nil {
		return fault.Usage(
			fmt.Sprintf("%s and %s are not a certificate and its key: %v", settings.CertFile, settings.KeyFile, err), hint)
	}
	// cert-manager puts its CA beside the certificate. Without that file, the end of the chain will do.
	beside, _ := files.ReadLimited(filepath.Join(filepath.Dir(settings.CertFile), "ca.crt"), config.MaxFileSize)
	last := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[len(pair.Certificate)-1]})
	h.useCertificate(certificate{Certificate: pair, roots: cmp.Or(string(beside), string(last))})
	return nil
}

// check says why callers who trust the roots would refuse the certificate. It takes the chain on trust.
func (c *certificate) check(host string) error {
	itself := x509.NewCertPool()
	itself.AddCert(c.Leaf)
	if _, err := c.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: itself}); err != nil {
		return fault.Usage(err.Error(), "the certificate must be current, and name the host of hub.url")
	}
	return nil
}
