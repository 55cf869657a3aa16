package broker

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
)

// Timers stop while a laptop sleeps, so a target looks at the clock this often.
const clockCheck = 5 * time.Second

// A target is one token and the goroutine that renews it. Only that goroutine
// starts attempts, so there is never more than one at a time.
type target struct {
	broker *Broker
	// ctx ends when the target is removed, or the Broker stops.
	ctx      context.Context
	name     string
	source   Source
	onChange func(Status)
	rand     *rand.Rand
	// wake tells the goroutine to look again, and awaited that a caller is waiting.
	wake, awaited chan struct{}

	mu    sync.Mutex
	state renewal.State
	// begun counts the attempts that have begun, and announced those that onChange has heard of.
	begun, announced int
	// ended is closed and replaced whenever announced grows.
	ended chan struct{}
	// requested asks for an attempt at once, and wanted for one when it is due.
	requested, wanted bool
	lastRejected      time.Time
	// isRunning means that the goroutine exists. While it does not, alarm brings it back to withdraw a dying token.
	isRunning bool
	alarm     *time.Timer
}

type result struct {
	token exchange.Token
	err   error
}

// poke has the goroutine look again. On demand, a target has one only while there is work. It needs t.mu.
func (t *target) poke() {
	if !t.isRunning {
		t.isRunning = true
		t.broker.launch(t)
	}
	signal(t.wake)
}

// rest reports whether the goroutine may end, which spares a hub the stacks of a thousand idle targets.
func (t *target) rest() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.broker.onDemand || t.wanted || t.requested || t.begun > t.state.Attempts {
		return false
	}
	if t.isRunning = false; t.alarm != nil {
		t.alarm.Stop()
	}
	if !t.state.Token.ExpiresAt.IsZero() {
		t.alarm = time.AfterFunc(t.state.ServableFor(), t.lockAndPoke)
	}
	return true
}

func (t *target) lockAndPoke() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.poke()
}

func (t *target) run() {
	ctx := t.ctx
	select {
	case <-t.broker.started:
	case <-ctx.Done():
	}
	// An attempt has a goroutine of its own, so that a token which dies while the
	// issuer hangs is still withdrawn on time.
	var attempt sync.WaitGroup
	defer attempt.Wait()
	results, timer := make(chan result, 1), time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		if t.withdrawIfDying(); t.rest() {
			return
		}
		begin, pause := t.plan()
		if begin {
			attempt.Go(func() { results <- t.fetch(ctx) })
		}
		timer.Reset(pause)
		select {
		case r := <-results:
			if ctx.Err() == nil {
				t.finish(r)
			}
		case <-ctx.Done():
		case <-t.wake:
		case <-timer.C:
		}
	}
}

// plan reports whether an attempt begins now, and for how long nothing else needs doing.
func (t *target) plan() (begin bool, pause time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	pause = clockCheck
	if t.state.Token.Value != (exchange.Secret{}) {
		pause = min(pause, t.state.ServableFor())
	}
	switch due := renewal.Until(t.state.NextAttempt); {
	case t.begun > t.state.Attempts:
	case t.requested || due <= 0:
		t.begun++
		t.requested, t.wanted, t.state.UnderWay, begin = false, false, true, true
	default:
		pause = min(pause, due)
	}
	return begin, pause
}

func (t *target) fetch(ctx context.Context) (r result) {
	turn := t.broker.turns
	select {
	case turn <- struct{}{}:
	case <-t.awaited:
		turn = t.broker.reservedTurns
		turn <- struct{}{}
	}
	defer func() { <-turn }()
	ctx, cancel := context.WithTimeout(ctx, budget.Attempt)
	defer cancel()
	if r.err = ctx.Err(); r.err == nil {
		r.token, r.err = t.source(renewal.WithNeed(ctx, t.State().Need))
	}
	return r
}

func (t *target) finish(r result) {
	t.mu.Lock()
	t.state.Record(r.token, r.err, t.rand)
	t.state.UnderWay = t.requested
	t.mu.Unlock()
	t.announce()
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.ended)
	t.announced, t.ended = t.state.Attempts, make(chan struct{})
}

func (t *target) announce() {
	if t.onChange != nil {
		t.onChange(t.status())
	}
}

func (t *target) withdrawIfDying() {
	t.mu.Lock()
	dying := t.state.Token.Value != exchange.Secret{} && t.state.ServableFor() <= 0
	if dying {
		t.state.Token = exchange.Token{}
	}
	t.mu.Unlock()
	if dying {
		t.announce()
	}
}

// State implements renewal.Holder.
func (t *target) State() renewal.State {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state
}

// Attempt implements renewal.Holder. It leaves optional attempts to the background, if there is one.
func (t *target) Attempt(ctx context.Context, seen renewal.State, optional bool) error {
	if optional && !t.broker.onDemand {
		return nil
	}
	t.mu.Lock()
	if t.begun == seen.Attempts {
		t.state.NextAttempt, t.wanted = seen.Earliest, true
		t.state.Need.MinTTL = max(t.state.Need.MinTTL, seen.Need.MinTTL)
		t.poke()
	}
	t.mu.Unlock()
	return t.await(ctx, seen.Attempts+1, t.awaited)
}

// requestNow asks for an attempt that begins after now, and returns its number.
func (t *target) requestNow() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.requested, t.state.UnderWay = true, true
	t.poke()
	return t.begun + 1
}

// await returns once the attempt with this number has ended. A caller passes t.awaited as hurry.
func (t *target) await(ctx context.Context, attempt int, hurry chan<- struct{}) error {
	for {
		t.mu.Lock()
		done, ended := t.announced >= attempt, t.ended
		t.mu.Unlock()
		if done {
			return nil
		}
		signal(hurry)
		select {
		case <-ended:
		case <-t.ctx.Done():
			return ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// rejected returns the number of the attempt that will replace token, or 0 if none will.
func (t *target) rejected(token exchange.Token) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	if token.Value != t.state.Token.Value {
		return 0
	}
	t.state.Need.Refused = token.Value
	// While attempts fail or one is under way, the next is already arranged.
	if t.state.Err == nil && !t.state.UnderWay && time.Since(t.lastRejected) >= renewal.CallerGap {
		t.lastRejected, t.requested, t.state.UnderWay = time.Now(), true, true
		t.poke()
	}
	if !t.state.UnderWay {
		return 0
	}
	return t.state.Attempts + 1
}

func (t *target) status() Status {
	state := t.State()
	status := Status{Target: t.name, Err: state.Err, LastAttempt: state.LastAttempt, NextAttempt: state.NextAttempt}
	if state.ServableFor() > 0 {
		status.Token = state.Token
	}
	return status
}
