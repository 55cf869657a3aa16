package engine

import (
	"context"
	"crypto/sha256"
	"math"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// Token files are polled: Kubernetes replaces one by swapping a link above it,
// which a watch on the file would miss.
const pollInterval = time.Second

// Run renews the tokens and follows the token files, and blocks until ctx ends. It then closes the sources.
func (e *Engine) Run(ctx context.Context) {
	defer e.closeSources(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { e.daemon.Run(ctx) })
	if e.OnDemand {
		e.inspectWhileIdle(ctx)
	}
	for sleepUntil(ctx, time.Now().Add(pollInterval)) == nil {
		for _, t := range e.all() {
			if _, changed, _ := t.readSecrets(); changed {
				t.log.Debug("the token file changed")
				tasks.Go(func() { _ = e.daemon.Renew(ctx, t.fingerprint) }) // The outcome is logged by changed.
			}
		}
	}
}

// closeSources must wait until no attempt is under way.
func (e *Engine) closeSources(ctx context.Context) {
	defer e.Sources.Close()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), budget.Revoke)
	defer cancel()
	var closing sync.WaitGroup
	defer closing.Wait()
	for _, t := range e.all() {
		closing.Go(func() {
			if err := t.source.Close(ctx); err != nil {
				failure := fault.From(err)
				t.log.Error(failure.Message, "hint", failure.Hint)
			}
		})
	}
}

// inspectWhileIdle reports an API token that is missing or expires soon, which an
// engine on demand would otherwise notice only when a caller needs it.
func (e *Engine) inspectWhileIdle(ctx context.Context) {
	for ; ctx.Err() == nil; _ = sleepUntil(ctx, time.Now().Add(pollInterval)) {
		for _, t := range e.all() {
			if time.Now().Before(t.nextInspection) {
				continue
			}
			if secrets, err := t.source.Secrets(); err == nil {
				t.inspectAPIToken(secrets.SubjectToken)
				t.nextInspection = time.Now().Add(time.Minute)
			} else {
				t.log.Warn("the next caller will get no token", "cause", err.Error())
				t.nextInspection = time.Now().Add(time.Hour)
			}
		}
	}
}

// Refresh spares a caller who has just changed a token file the wait for the next
// poll. It reads the file only if that is the credential, or if there is no token.
func (e *Engine) Refresh(ctx context.Context, id string) {
	if t, err := e.find(id); err == nil {
		if state := t.state(); !t.source.IsIssued() || state.Err != nil && state.Token.Value == (exchange.Secret{}) {
			t.followFiles(ctx)
		}
	}
}

// followFiles renews the token if the target's files have changed.
func (t *entry) followFiles(ctx context.Context) {
	if _, changed, _ := t.readSecrets(); changed {
		ctx, cancel := context.WithTimeout(ctx, budget.Glance)
		defer cancel()
		_ = t.engine.daemon.Renew(ctx, t.fingerprint) // If it takes longer, the caller's next step waits for it.
	}
}

func (t *entry) isDueForReading() bool {
	t.reading.Lock()
	defer t.reading.Unlock()
	return time.Since(t.readAt) >= pollInterval
}

// readSecrets reports each change of the target's files once, a change in what is wrong with them too.
func (t *entry) readSecrets() (secrets exchange.Credentials, changed bool, err error) {
	t.reading.Lock()
	defer t.reading.Unlock()
	secrets, err = t.source.Secrets()
	digest := source.Digest(secrets, err)
	t.readAt = time.Now()
	changed, t.secrets = digest != t.secrets && t.secrets != [sha256.Size]byte{}, digest
	return secrets, changed, err
}

// inspectAPIToken warns of what the operator should change.
func (t *entry) inspectAPIToken(secret exchange.Secret) {
	info, isAPIToken := jwt.ParseAPIToken(secret.Reveal())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.apiToken = info
	// An alert looks back over pods that are gone, so a series that vanished would keep its old value there.
	if expiry := t.engine.Metrics.APITokenExpiry; !info.Expiry.IsZero() {
		expiry.WithLabelValues(t.ID()).Set(float64(info.Expiry.Unix()))
	} else if isAPIToken {
		expiry.WithLabelValues(t.ID()).Set(math.Inf(1))
	} else {
		expiry.DeleteLabelValues(t.ID())
	}
	if info.ExpiresSoon() && time.Since(t.warnedOfExpiry) >= 24*time.Hour {
		t.warnedOfExpiry = time.Now()
		t.log.Warn("the API token expires within 14 days", "label", info.Label,
			"expires_at", info.Expiry.Format(time.RFC3339), "hint", jwt.ReplaceHint)
	}
}
