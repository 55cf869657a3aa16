package hub

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Files are polled: Kubernetes replaces one by swapping a link above it, which a
// watch on the file would miss.
const pollInterval = time.Second

// Reload reads the settings and the certificate now. Whichever is bad stays as
// it was, and the error says why.
func (h *Hub) Reload() error {
	outcome := make(chan error, 1)
	select {
	case h.reloads <- outcome:
		return <-outcome
	case <-h.ctx.Done():
		return errors.New("the hub has stopped")
	}
}

// watch makes every reload, so no two overlap.
func (h *Hub) watch() {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	// Nothing counts as loaded at first, since the files may have changed during the start.
	var seen, loaded [sha256.Size]byte
	var failure error
	for {
		select {
		case <-h.ctx.Done():
			return
		case outcome := <-h.reloads:
			loaded = h.digestOfFiles()
			failure = h.reload(nil)
			outcome <- failure
		case <-ticker.C:
			// A file must rest before it is read, since half a grant can admit more than
			// the whole. A failure is tried again, since it may lie in a file that is not watched.
			previous := seen
			if seen = h.digestOfFiles(); seen == previous && (seen != loaded || failure != nil) {
				loaded, failure = seen, h.reload(failure)
			}
		}
	}
}

func (h *Hub) digestOfFiles() [sha256.Size]byte {
	current := h.state.Load().config
	digest := sha256.New()
	for _, path := range []string{current.File, current.Hub.CertFile, current.Hub.KeyFile} {
		content, _ := files.ReadLimited(path, config.MaxFileSize) // The reload reports a failure.
		digest.Write(content)
	}
	return [sha256.Size]byte(digest.Sum(nil))
}

// reload takes the settings and the certificate apart, so that a mistake in a
// grant cannot let a certificate expire. It does not log the known failure again.
func (h *Hub) reload(known error) error {
	next, err := h.Load()
	if err == nil {
		err = h.apply(next)
	}
	if err == nil {
		err = cmp.Or(next.Hub.BadGrants...)
	}
	if certificateErr := h.loadCertificate(); err == nil {
		err = certificateErr
	}
	if err == nil {
		h.metrics.settingsValid.Set(1)
		if known != nil {
			h.Log.Info("the settings and the certificate are good again")
		}
		return nil
	}
	h.metrics.settingsValid.Set(0)
	if failure := fault.From(err); known == nil || known.Error() != err.Error() {
		h.Log.Error("cannot reload, so the last good state stays", "error", failure.Message, "hint", failure.Hint)
	}
	return err
}

func (h *Hub) loadCertificate() error {
	settings := h.state.Load().config.Hub
	const hint = "tls_cert_file must hold the hub's certificate in PEM, and tls_key_file its key, without a passphrase"
	certPEM, certErr := files.ReadLimited(settings.CertFile, config.MaxFileSize)
	keyPEM, keyErr := files.ReadLimited(settings.KeyFile, config.MaxFileSize)
	if err := errors.Join(certErr, keyErr); err != nil {
		return fault.Usage("cannot read the hub's certificate: "+err.Error(), hint)
	}
	certificate, err := tls.X509KeyPair([]byte(text.Decode(certPEM)), []byte(text.Decode(keyPEM)))
	if err != nil {
		return fault.Usage(fmt.Sprintf("%s and %s are not a certificate and its key: %v", settings.CertFile, settings.KeyFile, err), hint)
	}
	if old := h.certificate.Swap(&certificate); old != nil && !old.Leaf.Equal(certificate.Leaf) {
		h.Log.Info("serving a new certificate", "expires_at", certificate.Leaf.NotAfter.Format(time.RFC3339))
	}
	h.metrics.certificateExpiry.Set(float64(certificate.Leaf.NotAfter.Unix()))
	return nil
}
