package hub

import (
	"cmp"
	"reflect"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
)

// A reload that failed is tried again, since the cause may lie in a file that is not watched.
const retryInterval = 30 * time.Second

// Reload reads the settings and the certificate now. Whichever is bad stays as it was, and the error says why.
// So a mistake in the settings cannot let a certificate expire. Nor does one keep a removed grant alive.
func (h *Hub) Reload() error {
	h.reloading.Lock()
	defer h.reloading.Unlock()
	h.isCurrent.Store(false) // The files may be put back before watchFiles sees them as they are now.
	was := h.snapshot().config
	next, err := h.Load()
	if err == nil {
		err = h.apply(next)
	}
	if err != nil {
		_ = h.apply(was.WithoutRemovedGrants()) // The rest is in force already, so it cannot fail.
	} else if !reflect.DeepEqual(was, next) {
		h.Log.Info("applied the new settings",
			"hint", "hub.listen, metrics_addr, log_level and log_format change only with a restart")
	}
	err = cmp.Or(err, h.loadCertificate())
	go h.publishCA(h.ctx) // Neither a new root nor a new CA should wait for the next minute.
	return h.report(err)
}

// watchFiles reloads after each edit.
func (h *Hub) watchFiles() {
	// Nothing counts as loaded at first, since the files may have changed during the start.
	var seen string
	var tried time.Time
	h.every(budget.Poll, func() {
		previous, current := seen, h.snapshot().config
		seen = ""
		for _, path := range []string{current.File, current.Hub.CertFile, current.Hub.KeyFile} {
			content, _ := files.ReadLimited(path, config.MaxFileSize) // The reload reports a failure.
			seen += string(content)
		}
		isRetryDue := *h.loadFailure.Load() != nil && time.Since(tried) >= retryInterval
		// A file must rest before it is read, since half a grant can admit more than the whole.
		if seen != previous {
			h.isCurrent.Store(false)
		} else if !h.isCurrent.Load() || isRetryDue {
			_ = h.Reload() // It logs a failure itself.
			tried = time.Now()
			h.isCurrent.Store(true)
		}
	})
}

// report logs and remembers how a load went, and returns settingsProblem.
func (h *Hub) report(err error) error {
	h.loadFailure.Store(&err)
	if err != nil {
		h.logFailure("cannot reload, so the last good state stays", err)
		return err
	}
	for _, bad := range h.settings().BadGrants {
		h.logFailure("a bad grant admits nobody, and the others serve on", bad)
	}
	return h.settingsProblem()
}

// settingsProblem is the first thing that is wrong with the settings or the certificate on disk, or nil.
func (h *Hub) settingsProblem() error {
	return cmp.Or(*h.loadFailure.Load(), cmp.Or(h.settings().BadGrants...))
}

func (h *Hub) logFailure(message string, err error) {
	failure := fault.From(err)
	h.Log.Error(message, "error", failure.Message, "hint", failure.Hint)
}
