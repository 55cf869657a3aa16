// Package broker keeps the tokens of named targets fresh. It renews ahead of
// time, shares each attempt and each failure among all callers, and never
// serves a token that is about to expire.
package broker

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
)

// Errors of the Broker itself. Any other error is a Source's.
var (
	ErrUnknownTarget = errors.New("unknown target")
	ErrTTLTooLong    = renewal.ErrTTLTooLong
	ErrStopped       = errors.New("the broker has stopped")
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
	// Rand, if set, makes the jitter repeatable. New is done with it on return.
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

// A Broker holds tokens for a fixed set of targets. It is safe for concurrent use.
type Broker struct {
	targets map[string]*target
	ready   chan struct{}
	stopped chan struct{}
}

// New returns a Broker that does nothing until Run.
func New(config Config) *Broker {
	b := &Broker{targets: map[string]*target{}, ready: make(chan struct{}), stopped: make(chan struct{})}
	seeds := cmp.Or(config.Rand, rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
	if config.OnChange == nil {
		config.OnChange = func(Status) {}
	}
	turns := cmp.Or(config.MaxConcurrent, len(config.Sources))
	ordinary, reserved := make(chan struct{}, turns), make(chan struct{}, turns)
	for _, name := range slices.Sorted(maps.Keys(config.Sources)) {
		b.targets[name] = &target{
			name: name, source: config.Sources[name], onChange: config.OnChange,
			rand:  rand.New(rand.NewPCG(seeds.Uint64(), seeds.Uint64())),
			turns: ordinary, reservedTurns: reserved, stopped: b.stopped,
			wake: make(chan struct{}, 1), awaited: make(chan struct{}, 1), ended: make(chan struct{}),
			state: renewal.State{UnderWay: !config.OnDemand}, onDemand: config.OnDemand,
		}
	}
	return b
}

// Run gets and renews every target's token, and blocks until ctx ends. Call it once.
func (b *Broker) Run(ctx context.Context) {
	defer close(b.stopped)
	var running, attempted sync.WaitGroup
	for _, t := range b.targets {
		attempted.Add(1)
		running.Go(func() { t.run(ctx, sync.OnceFunc(attempted.Done)) })
	}
	attempted.Wait()
	if ctx.Err() == nil {
		close(b.ready)
	}
	<-ctx.Done()
	running.Wait()
}

// Ready is closed once every target's first attempt has ended, well or not.
func (b *Broker) Ready() <-chan struct{} { return b.ready }

// Token returns a token with at least minTTL left. With one in the cache it does
// not block. Otherwise it shares the attempt under way, and during an outage it
// may bring the next one forward. After a refusal it returns the cause at once.
func (b *Broker) Token(ctx context.Context, name string, minTTL time.Duration) (exchange.Token, error) {
	t, ok := b.targets[name]
	if !ok {
		return exchange.Token{}, ErrUnknownTarget
	}
	return renewal.Token(ctx, t, minTTL)
}

// Renew makes a new attempt whatever the back-off, as when the source's
// credential has changed, and returns that attempt's error. The attempt goes on
// if ctx ends first.
func (b *Broker) Renew(ctx context.Context, name string) error {
	t, ok := b.targets[name]
	if !ok {
		return ErrUnknownTarget
	}
	ctx, cancel := context.WithTimeoutCause(ctx, budget.Wait, renewal.ErrLate)
	defer cancel()
	if err := t.await(ctx, t.requestNow()); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return t.status().Err
}

// Rejected reports that a service refused a token from this Broker. If that is
// still the current token, a renewal starts, at most once in 10 s.
func (b *Broker) Rejected(name string, token exchange.Token) {
	if t, ok := b.targets[name]; ok {
		t.rejected(token)
	}
}

// Replacement is Rejected for a caller who can try again: it waits for the renewal,
// if one is due or under way, and returns the current token. That may still be the
// refused one.
func (b *Broker) Replacement(ctx context.Context, name string, refused exchange.Token) (exchange.Token, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, budget.Wait, renewal.ErrLate)
	defer cancel()
	if t, ok := b.targets[name]; ok {
		if err := t.await(ctx, t.rejected(refused)); err != nil {
			return exchange.Token{}, cmp.Or(context.Cause(ctx), err)
		}
	}
	return b.Token(ctx, name, 0)
}

// Status returns a target's state without waiting.
func (b *Broker) Status(name string) (Status, error) {
	t, ok := b.targets[name]
	if !ok {
		return Status{}, ErrUnknownTarget
	}
	return t.status(), nil
}
