package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// With no daemon a person is at the keyboard, mending the cause and trying again.
const longestPause = 5 * time.Second

// format changes whenever record does. An older file then reads as empty, at the cost of one exchange.
const format = "4"

// A cache shares a target's state with other processes. Its memo's key comes from the
// settings and the secrets, so other settings and another account find it empty.
type cache struct {
	// memo has no path for a credential that is a file already.
	memo  files.Memo[record]
	fetch broker.Source
	// state also serves when the file cannot be written, as on a read-only disk.
	state renewal.State
}

// A record is a renewal.State in a form that survives JSON.
type record struct {
	exchange.Token
	// Value stands in for the Token's, which JSON would redact.
	Value string
	renewal.Schedule
}

// openCache reads the secrets, which decide what the cache is good for. It serves one call at a time.
func (t *entry) openCache() error {
	secrets, err := t.source.Secrets()
	c := &t.cache
	c.memo.Key = fmt.Sprint(format, t.Fingerprint(), source.Digest(secrets, nil), t.Credential.Issuer.Roots())
	if t.IsIssued() {
		c.memo.Path = files.Dir(t.engine.Config.Dir).Cached(t.Name + "-" + t.Fingerprint())
	}
	c.fetch = func(ctx context.Context) (exchange.Token, error) {
		if resumable, ok := t.source.(source.Resumable); ok {
			resumable.Resume(c.state.Token, secrets)
		}
		return t.source.Fetch(ctx, secrets)
	}
	return err
}

// State implements renewal.Holder.
func (c *cache) State() renewal.State {
	stored, ok := c.memo.Load()
	// A record from the future means that the clock was set back, so its age is unknown.
	if ok && stored.Attempts > c.state.Attempts && !time.Now().Before(stored.LastAttempt) {
		c.state = renewal.State{Token: stored.Token, Schedule: stored.Schedule}
		if stored.Value != "" {
			c.state.Token.Value = exchange.NewSecret(stored.Value)
		}
		if stored.Failures > 0 {
			c.state.Err = stored.LastErr
		}
	}
	return c.state
}

// Attempt implements renewal.Holder. A lock keeps it to one process at a time.
func (c *cache) Attempt(ctx context.Context, seen renewal.State) error {
	unlock, lockErr := c.memo.Lock(ctx)
	defer unlock()
	if c.State().Attempts != seen.Attempts {
		return nil
	}
	if errors.Is(lockErr, files.ErrLocked) {
		return fault.New(fault.IssuerUnavailable,
			"another tokenbroker process holds "+c.memo.Path+".lock: it is waiting for the issuer, or has been stopped",
			"try again; if that fails too, resume or end that process")
	}
	s := &c.state
	s.Record(c.fetch(renewal.WithNeed(ctx, seen.Need)))
	if s.Err != nil && s.LastErr.RetryAfter == 0 && time.Until(s.Earliest) > longestPause {
		s.Earliest = time.Now().Add(longestPause)
	}
	// Any other error of the lock means that there is no place for a cache, which costs only exchanges.
	if lockErr == nil && !errors.Is(ctx.Err(), context.Canceled) {
		c.memo.Save(record{s.Token, s.Token.Value.Reveal(), s.Schedule})
	}
	return nil
}
