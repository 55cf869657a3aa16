// Package engine owns the targets: their tokens, status, audit lines and metrics. It knows no
// listener and no kind of source. With no daemon it is the same engine on a cache on disk.
package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// Options set up an Engine.
type Options struct {
	// Config has the first targets. Apply replaces them.
	Config  *config.Config
	Log     *slog.Logger
	Version string
	// Sources, if set, makes the targets' sources.
	Sources *source.Factory
	// OnToken, if set, hears of each new token, and of the zero Token when one is withdrawn.
	OnToken func(target string, token exchange.Token)
	// OnDemand makes an attempt only for a caller, so that an idle engine costs the issuer nothing.
	OnDemand bool
	// OnDisk is for a command with no daemon, which never calls Run. Its callers make the
	// attempts, and share the results with other processes. Only Token and Doctor apply.
	OnDisk bool
	// QuietStart leaves the failures of a first start out of the log, for a caller that prints them itself.
	QuietStart bool
}

// An Engine gets and keeps the credentials of its targets. Its methods name a target by the ID of its Spec.
type Engine struct {
	Options
	Metrics *Metrics
	daemon  *broker.Broker
	// doctorRuns paces doctor, since each run costs exchanges.
	doctorRuns *rate.Limiter

	mu      sync.RWMutex
	entries []*entry
	byID    map[string]*entry
}

// New returns an Engine that does nothing until Run.
func New(options Options) (*Engine, error) {
	options.Sources = cmp.Or(options.Sources, new(source.Factory))
	e := &Engine{
		Options: options, doctorRuns: rate.NewLimiter(1, 1),
		daemon: broker.New(broker.Config{OnDemand: options.OnDemand || options.OnDisk}),
	}
	e.Metrics = e.newMetrics()
	return e, e.Apply(options.Config.Targets)
}

// Apply makes these the targets, whole or not at all. A target whose Spec is unchanged keeps its token.
func (e *Engine) Apply(specs []target.Spec) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	entries, byID := make([]*entry, len(specs)), map[string]*entry{}
	for i, spec := range specs {
		t := e.byID[spec.ID()]
		if t == nil || t.Fingerprint() != spec.Fingerprint() {
			from, err := e.Sources.New(spec)
			if err != nil {
				return err
			}
			t = &entry{
				Spec: spec, engine: e, source: from, log: e.Log.With("target", spec.ID()),
				served: map[caller][2]string{}, polls: rate.Sometimes{Interval: budget.Poll},
			}
		}
		entries[i], byID[spec.ID()] = t, t
	}
	for id, old := range e.byID {
		if byID[id] != old {
			old.renewer.Remove()
		}
	}
	for _, t := range entries {
		if t.renewer == nil {
			t.renewer = e.daemon.Add(t.fetch, t.observe)
		}
	}
	e.entries, e.byID = entries, byID
	return nil
}

// all lists the targets in order. The result never changes.
func (e *Engine) all() []*entry {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.entries
}

func (e *Engine) find(id string) (*entry, error) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	if t := e.byID[id]; t != nil {
		return t, nil
	}
	return nil, fault.NoSuchTarget(id, target.IDs(e.entries))
}

// AwaitFirstAttempts returns once every target has been tried, well or not. Hundreds of targets
// take turns, which could outlast the wait of a probe, so it gives up after the time of one attempt.
func (e *Engine) AwaitFirstAttempts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, budget.Attempt)
	defer cancel()
	for _, t := range e.all() {
		_ = t.renewer.Await(ctx)
	}
}

// Token returns a target's credential with at least minTTL left, or the cause, within 10 s.
func (e *Engine) Token(ctx context.Context, id string, minTTL time.Duration) (exchange.Token, error) {
	t, err := e.find(id)
	if err != nil {
		return exchange.Token{}, err
	}
	token, err := t.token(ctx, minTTL)
	if err == nil {
		if e.OnDisk {
			t.warnAhead()
		}
		return token, nil
	}
	if successor, _ := e.find(id); successor != t { // An edit has replaced the target meanwhile.
		return e.Token(ctx, id, minTTL)
	}
	return token, fmt.Errorf("target %s: %w", id, err)
}

// Rejected reports that a service refused a token, which may bring its renewal forward.
func (e *Engine) Rejected(id string, token exchange.Token) {
	if t, err := e.find(id); err == nil {
		t.renewer.Rejected(token)
	}
}

// Replacement is Rejected for a caller who can try again. It waits for the renewal, if one
// is under way, and returns the current token. That may still be the refused one.
func (e *Engine) Replacement(ctx context.Context, id string, refused exchange.Token) (exchange.Token, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, budget.Wait, renewal.ErrLate)
	defer cancel()
	t, err := e.find(id)
	if err == nil && t.renewer.Rejected(refused) {
		err = t.renewer.Await(ctx)
	}
	if err != nil {
		return exchange.Token{}, err
	}
	return t.token(ctx, 0)
}
