package engine

import (
	"context"
	"crypto/sha256"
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
	var polling sync.WaitGroup
	defer polling.Wait()
	polling.Go(func() { e.poll(ctx) })
	e.daemon.Run(ctx)
}

// poll renews each token whose files have changed. On demand it only inspects the API tokens, less
// often, since one that expires soon would otherwise go unnoticed until a caller needs it.
func (e *Engine) poll(ctx context.Context) {
	for ctx.Err() == nil {
		for _, t := range e.all() {
			if !e.OnDemand {
				t.renewIfChanged()
			} else if t.isDue(&t.inspectedAt, time.Minute) {
				t.inspectAPIToken(t.source.Secrets())
			}
		}
		budget.Sleep(ctx, pollInterval)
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

// Refresh spares a caller who has just changed a token file the wait for the next
// poll. It reads the file only if that is the credential, or if attempts fail.
func (e *Engine) Refresh(ctx context.Context, id string) {
	t, err := e.find(id)
	if err == nil && (!t.source.IsIssued() || t.renewer.State().Err != nil) {
		t.followFiles(ctx)
	}
}

// followFiles renews the token if the target's files have changed, and waits briefly for the result.
func (t *entry) followFiles(ctx context.Context) {
	if t.renewIfChanged() {
		ctx, cancel := context.WithTimeout(ctx, budget.Glance)
		defer cancel()
		_ = t.renewer.Await(ctx) // If it takes longer, the caller's next step waits for it.
	}
}

func (t *entry) renewIfChanged() bool {
	hasChanged := t.noteSecrets(t.source.Secrets())
	if hasChanged {
		t.renewer.Renew()
	}
	return hasChanged
}

// noteSecrets reports each change of the target's files once, a change in what is wrong with them too.
func (t *entry) noteSecrets(secrets exchange.Credentials, err error) (hasChanged bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	previous := t.secrets
	t.secrets = source.Digest(secrets, err)
	return previous != t.secrets && previous != [sha256.Size]byte{}
}

// inspectAPIToken shows when the API token expires, if it could be read, and warns daily once that is near.
func (t *entry) inspectAPIToken(secrets exchange.Credentials, err error) {
	if err != nil {
		return
	}
	info, isAPIToken := jwt.ParseAPIToken(secrets.SubjectToken.Reveal())
	t.mu.Lock()
	t.apiTokenExpiry = info.Expiry
	t.mu.Unlock()
	// An alert looks back over pods that are gone, so a series that vanished would keep its old value there.
	if isAPIToken {
		t.engine.Metrics.APITokenExpiry.WithLabelValues(t.ID()).Set(timestamp(info.Expiry))
	} else {
		t.engine.Metrics.APITokenExpiry.DeleteLabelValues(t.ID())
	}
	if info.ExpiresSoon() && t.isDue(&t.warnedAt, 24*time.Hour) {
		t.log.Warn("the API token expires within 14 days", "label", info.Label,
			"expires_at", info.Expiry.Format(time.RFC3339), "hint", jwt.ReplaceHint)
	}
}
