// Package broker keeps the tokens of named targets fresh. It renews ahead of
// time, shares each attempt and each failure among all callers, and never
// serves a token that is about to expire.
package broker

import (
	"context"
	"errors"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
)

// maxConcurrent spares the issuer when hundreds of targets start together.
const maxConcurrent = 16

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
	// OnDemand makes attempts only for callers. One who finds a token that is due for
	// renewal then waits up to 2 s for a new one, and otherwise gets the old one.
	OnDemand bool
}

// A Broker holds the tokens of its targets. It makes 16 attempts at a time, and
// 16 more for targets that a caller is waiting for. It is safe for concurrent use.
type Broker struct {
	onDemand bool
	named    map[string]*Target
	// An attempt borrows a turn from turns or, if a caller is waiting, from reservedTurns.
	// Both are empty before Run and after it, so no attempt is made then.
	turns, reservedTurns chan struct{}
	// ctx ends when Run's does.
	ctx  context.Context
	stop context.CancelFunc
}

// New returns a Broker that makes no attempt until Run.
func New(config Config) *Broker {
	b := &Broker{
		onDemand: config.OnDemand, named: map[string]*Target{},
		turns: make(chan struct{}, maxConcurrent), reservedTurns: make(chan struct{}, maxConcurrent),
	}
	b.ctx, b.stop = context.WithCancel(context.Background())
	for name, source := range config.Sources {
		b.named[name] = b.Add(source, func(State) {})
	}
	return b
}

// Run gets and renews every target's token. It blocks until ctx ends and no attempt is under way. Call it once.
func (b *Broker) Run(ctx context.Context) {
	for range maxConcurrent {
		b.turns <- struct{}{}
		b.reservedTurns <- struct{}{}
	}
	<-ctx.Done()
	b.stop()
	for range maxConcurrent {
		<-b.turns
		<-b.reservedTurns
	}
}

// Token returns a token with at least minTTL left, for a target of the Config. With one in
// the cache it does not block. Otherwise it shares the attempt under way, and during an
// outage it may bring the next one forward. After a refusal it returns the cause at once.
func (b *Broker) Token(ctx context.Context, name string, minTTL time.Duration) (exchange.Token, error) {
	t := b.named[name]
	if t == nil {
		return exchange.Token{}, ErrUnknownTarget
	}
	return renewal.Token(ctx, t, minTTL)
}
