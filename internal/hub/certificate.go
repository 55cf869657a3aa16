package hub

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

func (h *Hub) getCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return h.certificate.Load(), nil
}

// loadCertificate reads the certificate from its files. If they are bad, the last good one stays.
func (h *Hub) loadCertificate() error {
	settings := h.snapshot().config.Hub
	const hint = "tls_cert_file must hold the hub's certificate in PEM, and tls_key_file its key, without a passphrase"
	certPEM, certErr := files.ReadLimited(settings.CertFile, config.MaxFileSize)
	keyPEM, keyErr := files.ReadLimited(settings.KeyFile, config.MaxFileSize)
	if err := errors.Join(certErr, keyErr); err != nil {
		return fault.Usage("cannot read the hub's certificate: "+err.Error(), hint)
	}
	certificate, err := tls.X509KeyPair([]byte(text.Decode(certPEM)), []byte(text.Decode(keyPEM)))
	if err != nil {
		return fault.Usage(
			fmt.Sprintf("%s and %s are not a certificate and its key: %v", settings.CertFile, settings.KeyFile, err), hint)
	}
	if old := h.certificate.Swap(&certificate); old != nil && !old.Leaf.Equal(certificate.Leaf) {
		h.Log.Info("serving a new certificate", "expires_at", certificate.Leaf.NotAfter.Format(time.RFC3339))
	}
	h.metrics.certificateExpiry.Set(float64(certificate.Leaf.NotAfter.Unix()))
	return nil
}
