package sidecar

import (
	"context"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// Token files are polled: Kubernetes replaces one by swapping a link above it,
// which a watch on the file would miss.
const pollInterval = time.Second

// maintain declares the broker ready, retries failed writes and watches the token files.
func (s *Sidecar) maintain() {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	attempted := s.broker.Ready()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-attempted:
			attempted = nil
		case <-ticker.C:
			s.publisher.retry()
			for _, t := range s.targets {
				if t.secretsChanged() {
					s.tasks.Go(func() { t.renew(s.ctx) })
				}
			}
		}
		if attempted == nil && !s.isReady() && s.publisher.failure() == nil {
			close(s.ready)
			s.Log.Info("ready")
		}
	}
}

// secretsChanged reports each change of the target's files once.
func (t *target) secretsChanged() bool {
	secrets, _ := t.source.Secrets()
	return t.noteSecrets(secrets)
}

func (t *target) noteSecrets(secrets exchange.Credentials) (changed bool) {
	digest := source.Digest(secrets)
	t.mu.Lock()
	defer t.mu.Unlock()
	changed, t.secrets = digest != t.secrets, digest
	return changed
}

// renew leaves the outcome to changed, which logs it.
func (t *target) renew(ctx context.Context) {
	t.log.Debug("the token file changed")
	_ = t.sidecar.broker.Renew(ctx, t.Name)
}

// inspectAPIToken warns of what the operator should change.
func (t *target) inspectAPIToken(secret exchange.Secret) {
	info, isAPIToken := apitoken.Parse(secret.Reveal())
	t.mu.Lock()
	defer t.mu.Unlock()
	if info != t.apiToken && isAPIToken && t.Static && t.ProxyAddr == "" {
		t.log.Warn(source.HandedOut, "hint", source.HandedOutHint)
	}
	t.apiToken = info
	if expiry := t.sidecar.metrics.APITokenExpiry; info.Expiry.IsZero() {
		expiry.DeleteLabelValues(t.Name)
	} else {
		expiry.WithLabelValues(t.Name).Set(float64(info.Expiry.Unix()))
	}
	if info.ExpiresSoon() && time.Since(t.warnedOfExpiry) >= 24*time.Hour {
		t.warnedOfExpiry = time.Now()
		t.log.Warn("the API token expires within 14 days", "label", info.Label,
			"expires_at", info.Expiry.Format(time.RFC3339), "hint", apitoken.ReplaceHint)
	}
}
