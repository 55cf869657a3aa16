package engine

import (
	"context"
	"sync"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// credentialSource yields what callers get.
func (t *target) credentialSource() source.Source {
	if t.login != nil {
		return t.login
	}
	return t.source
}

// jwtForDoctor leaves a working token alone, because doctor logs in by itself.
func (t *target) jwtForDoctor(ctx context.Context) (exchange.Token, error) {
	ctx, cancel := context.WithTimeout(ctx, budget.Attempt)
	defer cancel()
	secrets, err := t.source.Secrets()
	if err != nil {
		return exchange.Token{}, err
	}
	jwt, err := t.source.Fetch(ctx, secrets)
	// Someone may just have mended the cause, and should not have to sit out the back-off.
	if status, _ := t.engine.daemon.Status(t.Name); err == nil && status.Err != nil {
		_ = t.engine.daemon.Renew(ctx, t.Name) // The outcome is logged by changed.
	}
	return jwt, err
}

// logOut revokes the tokens of every login, once no attempt is under way.
func (e *Engine) logOut(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), budget.Revoke)
	defer cancel()
	var revoking sync.WaitGroup
	defer revoking.Wait()
	for _, t := range e.targets {
		if t.login == nil {
			continue
		}
		revoking.Go(func() {
			if err := t.login.Close(ctx); err != nil {
				failure := fault.From(err)
				t.log.Warn("cannot revoke a Vault token, which stays valid until its lease ends", "cause", failure.Message, "hint", failure.Hint)
			}
		})
	}
}
