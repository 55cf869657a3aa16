// Package broker keeps the tokens of named targets fresh. It renews ahead of
// time, shares each attempt and each failure among all callers, and never
// serves a token that is about to expire.
package broker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
)

// Errors of the Broker itself. Any other error is a Source's.
var (
	ErrUnknownTarget       = errors.New("unknown target")
	ErrTTLTooLong          = renewal.ErrTTLTooLong
	ErrStopped       error = fault.New(fault.NoBroker, "the broker has stopped", "try again once it is back")
)

// A Source gets a new token. It must return once ctx ends, which is within 9 s.
// An *exchange.Error tells the Broker how soon to retry.
type Source func(ctx context.Context) (exchange.Token, error)

// Config sets up a Broker.
type Config struct {
	// Sources has one entry for each target.
	Sources map[string]Source
	// OnChange, if set, is called after each attempt and when a token is withdrawn.
	// Calls for one target come in order, each before the callers that waited for
	// the attempt return.
	OnChange func(Status)
	// OnDemand makes attempts only for callers. One who finds a token that is due for
	// renewal then waits up to 2 s for a new one, and otherwise gets the old one.
	OnDemand bool
	// MaxConcurrent, if set, bounds the attempts under way at once. As many again
	// are kept for targets that a caller is waiting for.
	MaxConcurrent int
	// Rand, if set, makes the jitter repeatable.
	Rand *rand.Rand
}

// Status is the state of one target.
type Status struct {
	Target string
	// Token is the zero Token when none may be served.
	Token exchange.Token
	// Err is why the last attempt failed. A good Token may outlast it.
	Err                      error
	LastAttempt, NextAttempt time.Time
}

// A Broker holds the tokens of named targets. It is safe for concurrent use.
type Broker struct {
	onDemand bool
	// An attempt holds a place in turns or, if a caller is waiting, in reservedTurns.
	turns, reservedTurns chan struct{}
	// ctx ends when Run's does.
	ctx            context.Context
	stop           context.CancelFunc
	started, ready chan struct{}
	running        sync.WaitGroup

	mu      sync.RWMutex
	targets map[string]*target
	seeds   *rand.Rand
}

// New returns a Broker that does nothing until Run.
func New(config Config) *Broker {
	turns := cmp.Or(config.MaxConcurrent, math.MaxInt32)
	b := &Broker{
		onDemand: config.OnDemand, turns: make(chan struct{}, turns), reservedTurns: make(chan struct{}, turns),
		started: make(chan struct{}), ready: make(chan struct{}), targets: map[string]*target{},
		seeds: cmp.Or(config.Rand, rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))),
	}
	b.ctx, b.stop = context.WithCancel(context.Background())
	for _, name := range slices.Sorted(maps.Keys(config.Sources)) {
		b.Add(name, config.Sources[name], config.OnChange)
	}
	return b
}

// Add takes on one more target, before or during Run. The name must be free, and onChange may be nil.
// The result removes the target again, and those who still wait for it then get ErrStopped.
func (b *Broker) Add(name string, source Source, onChange func(Status)) (remove func()) {
	ctx, stop := context.WithCancel(b.ctx)
	t := &target{
		broker: b, ctx: ctx, name: name, source: source, onChange: onChange, state: renewal.State{UnderWay: !b.onDemand},
		wake: make(chan struct{}, 1), awaited: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	b.mu.Lock()
	t.rand, b.targets[name] = rand.New(rand.NewPCG(b.seeds.Uint64(), b.seeds.Uint64())), t
	b.mu.Unlock()
	if !b.onDemand {
		t.lockAndPoke()
	}
	return func() {
		stop()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.targets, name)
	}
}

func (b *Broker) find(name string) (*target, bool) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	t, ok := b.targets[name]
	return t, ok
}

// launch starts a target's goroutine, unless the Broker has stopped.
func (b *Broker) launch(t *target) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.ctx.Err() == nil {
		b.running.Go(t.run)
	}
}

// Run gets and renews every target's token, and blocks until ctx ends. Call it once.
func (b *Broker) Run(ctx context.Context) {
	close(b.started)
	b.mu.RLock()
	first := slices.Collect(maps.Values(b.targets))
	b.mu.RUnlock()
	for _, t := range first {
		if !b.onDemand {
			_ = t.await(ctx, 1, nil) // It fails only if the target or the Broker has stopped.
		}
	}
	if ctx.Err() == nil {
		close(b.ready)
	}
	<-ctx.Done()
	b.mu.Lock()
	b.stop()
	b.mu.Unlock()
	b.running.Wait()
}

// Ready is closed once every target's first attempt has ended, well or not.
func (b *Broker) Ready() <-chan struct{} { return b.ready }

// Token returns a token with at least minTTL left. With one in the cache it does
// not block. Otherwise it shares the attempt under way, and during an outage it
// may bring the next one forward. After a refusal it returns the cause at once.
func (b *Broker) Token(ctx context.Context, name string, minTTL time.Duration) (exchange.Token, error) {
	t, ok := b.find(name)
	if !ok {
		return exchange.Token{}, ErrUnknownTarget
	}
	return renewal.Token(ctx, t, minTTL)
}

// Renew makes a new attempt whatever the back-off, as when the source's
// credential has changed, and returns that attempt's error. The attempt goes on
// if ctx ends first.
func (b *Broker) Renew(ctx context.Context, name string) error {
	t, ok := b.find(name)
	if !ok {
		return ErrUnknownTarget
	}
	ctx, cancel := context.WithTimeoutCause(ctx, budget.Wait, renewal.ErrLate)
	defer cancel()
	if err := t.await(ctx, t.requestNow(), t.awaited); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return t.status().Err
}

// Rejected reports that a service refused a token from this Broker. If that is
// still the current token, a renewal starts, at most once in 10 s.
func (b *Broker) Rejected(name string, token exchange.Token) {
	if t, ok := b.find(name); ok {
		t.rejected(token)
	}
}

// Replacement is Rejected for a caller who can try again: it waits for the renewal,
// if one is due or under way, and returns the current token. That may still be the
// refused one.
func (b *Broker) Replacement(ctx context.Context, name string, refused exchange.Token) (exchange.Token, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, budget.Wait, renewal.ErrLate)
	defer cancel()
	if t, ok := b.find(name); ok {
		if err := t.await(ctx, t.rejected(refused), t.awaited); err != nil {
			return exchange.Token{}, cmp.Or(context.Cause(ctx), err)
		}
	}
	return b.Token(ctx, name, 0)
}

// Status returns a target's state without waiting.
func (b *Broker) Status(name string) (Status, error) {
	t, ok := b.find(name)
	if !ok {
		return Status{}, ErrUnknownTarget
	}
	return t.status(), nil
}
