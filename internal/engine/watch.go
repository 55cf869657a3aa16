package engine

import (
	"context"
	"crypto/sha256"
	"math"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// Token files are polled: Kubernetes replaces one by swapping a link above it,
// which a watch on the file would miss.
const pollInterval = time.Second

// Run renews the tokens and follows the token files, and blocks until ctx ends.
// It then revokes the tokens of its logins.
func (e *Engine) Run(ctx context.Context) {
	defer e.issuer.CloseIdleConnections()
	defer e.logOut(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { e.daemon.Run(ctx) })
	if e.OnDemand {
		tasks.Go(func() { e.inspectWhileIdle(ctx) })
	}
	for sleepUntil(ctx, time.Now().Add(pollInterval)) == nil {
		for _, t := range e.targets {
			if _, changed, _ := t.readSecrets(); changed {
				t.log.Debug("the token file changed")
				tasks.Go(func() { _ = e.daemon.Renew(ctx, t.Name) }) // The outcome is logged by changed.
			}
		}
	}
}

// inspectWhileIdle reports an API token that is missing or expires soon, which an
// engine on demand would otherwise notice only when a caller needs it.
func (e *Engine) inspectWhileIdle(ctx context.Context) {
	for ; ctx.Err() == nil; _ = sleepUntil(ctx, time.Now().Add(time.Hour)) {
		for _, t := range e.targets {
			if secrets, err := t.source.Secrets(); err == nil {
				t.inspectAPIToken(secrets.SubjectToken)
			} else {
				t.log.Warn("the next caller will get no token", "cause", err.Error())
			}
		}
	}
}

// Refresh spares a caller who has just changed a token file the wait for the next
// poll. It reads the file only if that is the credential, or if there is no token.
func (e *Engine) Refresh(ctx context.Context, name string) {
	status, err := e.daemon.Status(name)
	if t := e.targets[name]; err == nil && (!t.remote || status.Err != nil && status.Token.Value == exchange.Secret{}) {
		if _, changed, _ := t.readSecrets(); changed {
			ctx, cancel := context.WithTimeout(ctx, budget.Glance)
			defer cancel()
			_ = e.daemon.Renew(ctx, name) // If it takes longer, Token goes on waiting for it.
		}
	}
}

// readSecrets reports each change of the target's files once, a change in what is wrong with them too.
func (t *target) readSecrets() (secrets exchange.Credentials, changed bool, err error) {
	t.reading.Lock()
	defer t.reading.Unlock()
	secrets, err = t.source.Secrets()
	digest := source.Digest(secrets, err)
	changed, t.secrets = digest != t.secrets && t.secrets != [sha256.Size]byte{}, digest
	return secrets, changed, err
}

// inspectAPIToken warns of what the operator should change.
func (t *target) inspectAPIToken(secret exchange.Secret) {
	info, isAPIToken := apitoken.Parse(secret.Reveal())
	t.mu.Lock()
	defer t.mu.Unlock()
	if info != t.apiToken && isAPIToken && t.HandsOutSecret() {
		t.log.Warn(source.HandedOut, "hint", source.HandedOutHint)
	}
	t.apiToken = info
	// An alert looks back over pods that are gone, so a series that vanished would keep its old value there.
	if expiry := t.engine.Metrics.APITokenExpiry; !info.Expiry.IsZero() {
		expiry.WithLabelValues(t.Name).Set(float64(info.Expiry.Unix()))
	} else if isAPIToken {
		expiry.WithLabelValues(t.Name).Set(math.Inf(1))
	} else {
		expiry.DeleteLabelValues(t.Name)
	}
	if info.ExpiresSoon() && time.Since(t.warnedOfExpiry) >= 24*time.Hour {
		t.warnedOfExpiry = time.Now()
		t.log.Warn("the API token expires within 14 days", "label", info.Label,
			"expires_at", info.Expiry.Format(time.RFC3339), "hint", apitoken.ReplaceHint)
	}
}
