package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// Run renews the tokens and follows the token files, and blocks until ctx ends. It then closes the sources.
func (e *Engine) Run(ctx context.Context) {
	go e.poll(ctx)
	e.daemon.Run(ctx)
	// No attempt is under way by now, as a source's Close requires.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), budget.Revoke)
	defer cancel()
	var closing sync.WaitGroup
	for _, t := range e.all() {
		closing.Go(func() {
			if err := t.source.Close(ctx); err != nil {
				failure := fault.From(err)
				t.log.Error(failure.Message, "hint", failure.Hint)
			}
		})
	}
	closing.Wait()
}

// poll renews each token whose files have changed, unless that waits for a caller, and warns of bad secrets.
func (e *Engine) poll(ctx context.Context) {
	for ctx.Err() == nil {
		for _, t := range e.all() {
			if !e.OnDemand {
				t.renewIfChanged()
			}
			if time.Now().After(t.nextWarning) {
				t.warnAhead()
			}
		}
		budget.Sleep(ctx, budget.Poll)
	}
}

func (t *entry) renewIfChanged() bool {
	_, hasChanged, _ := t.readSecrets()
	if hasChanged {
		t.renewer.Renew()
	}
	return hasChanged
}

// readSecrets reports each change of the target's files once, a change in what is wrong with them too.
func (t *entry) readSecrets() (secrets exchange.Credentials, hasChanged bool, err error) {
	t.reading.Lock()
	defer t.reading.Unlock()
	secrets, err = t.source.Secrets()
	previous := t.secrets
	t.secrets = source.Digest(secrets, err)
	return secrets, previous != t.secrets && previous != "", err
}

// apiToken describes the target's API token as it is now, and reports whether there is one.
func (t *entry) apiToken() (jwt.APIToken, bool) {
	secrets, _ := t.source.Secrets() // An attempt reports what is wrong with the files.
	return jwt.ParseAPIToken(secrets.SubjectToken.Reveal())
}

// warnAhead warns of a secret that is missing or expires soon. It looks again in a minute, or later once it has warned.
func (t *entry) warnAhead() {
	const day = 24 * time.Hour
	pause := time.Minute
	// On demand, no attempt would show this before a caller fails.
	if _, err := t.source.Secrets(); err != nil && t.engine.OnDemand {
		pause = time.Hour
		t.log.Warn("the next caller will get no token", "cause", err)
	}
	info, _ := t.apiToken()
	// A command with no daemon does not last a day, so it leaves a note for the next.
	var warned files.Memo[bool]
	if t.engine.OnDisk {
		warned.Path = files.Dir(t.engine.Config.Dir).Cached(fmt.Sprint("warned-", info.Expiry.Unix()))
	}
	if info.ExpiresSoon() && !warned.SavedWithin(day) {
		pause = day
		warned.Save(true)
		t.log.Warn("the API token expires within 14 days", "label", info.Label,
			"expires_at", info.Expiry, "hint", jwt.ReplaceHint)
	}
	t.nextWarning = time.Now().Add(pause)
}
