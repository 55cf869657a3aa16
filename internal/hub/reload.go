package hub

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
)

const (
	// Files are polled: Kubernetes replaces one by swapping a link above it, which a
	// watch on the file would miss.
	pollInterval = time.Second
	// A reload that failed is tried again, since the cause may lie in a file that is not watched.
	retryInterval = 10 * time.Second
)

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
	// Nothing counts as loaded at first, since the files may have changed during the start.
	var seen, loaded [sha256.Size]byte
	var failure error
	var tried time.Time
	for poll := time.Tick(pollInterval); ; {
		select {
		case <-h.ctx.Done():
			return
		case outcome := <-h.reloads:
			loaded, failure = h.digestOfFiles(), h.reload(nil)
			outcome <- cmp.Or(failure, errors.Join(h.snapshot().config.Hub.BadGrants...))
		case <-poll:
			_ = h.renewCertificate() // Only a damaged state fails it, and the last certificate then stays.
			// A file must rest before it is read, since half a grant can admit more than the whole.
			previous := seen
			seen = h.digestOfFiles()
			if seen == previous && (seen != loaded || failure != nil && time.Since(tried) >= retryInterval) {
				loaded, failure, tried = seen, h.reload(failure), time.Now()
			}
		}
	}
}

func (h *Hub) digestOfFiles() [sha256.Size]byte {
	current := h.snapshot().config
	digest := sha256.New()
	for _, path := range []string{current.File, current.Hub.CertFile, current.Hub.KeyFile} {
		content, _ := files.ReadLimited(path, config.MaxFileSize) // The reload reports a failure.
		digest.Write(content)
	}
	return [sha256.Size]byte(digest.Sum(nil))
}

// reload takes the settings and the certificate apart, so that a mistake in the
// settings cannot let a certificate expire. Nor does one keep a removed grant alive.
func (h *Hub) reload(known error) error {
	next, err := h.Load()
	if err == nil {
		err = h.apply(next)
	}
	if err != nil {
		_ = h.apply(h.snapshot().config.WithoutRemovedGrants()) // The rest is in force already, so it cannot fail.
	}
	err = cmp.Or(err, h.loadCertificate())
	h.report(err, known)
	return err
}

// report tells the log and the metrics how a load went. It does not log the known failure again.
func (h *Hub) report(err, known error) {
	h.loadFailure.Store(&err)
	complain := func(message string, err error) {
		h.metrics.settingsValid.Set(0)
		if failure := fault.From(err); known == nil || known.Error() != err.Error() {
			h.Log.Error(message, "error", failure.Message, "hint", failure.Hint)
		}
	}
	if err != nil {
		complain("cannot reload, so the last good state stays", err)
		return
	}
	badGrants := h.snapshot().config.Hub.BadGrants
	for _, bad := range badGrants {
		complain("a bad grant admits nobody, and the others serve on", bad)
	}
	if badGrants == nil {
		h.metrics.settingsValid.Set(1)
		if known != nil {
			h.Log.Info("the settings and the certificate are good again")
		}
	}
}
