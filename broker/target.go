package broker

import (
	"context"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
)

// Timers stop while a laptop sleeps, so a target looks at the clock this often.
const clockCheck = 5 * time.Second

// A State is all that is known about one target's token.
type State = renewal.State

// A Target is one token. It has a timer for whatever is due next, and a goroutine only during an attempt.
type Target struct {
	// Remove ends the target. Those who still wait for it get ErrStopped.
	Remove context.CancelFunc
	// ctx ends when the target is removed, or the Broker stops.
	ctx    context.Context
	broker *Broker
	source Source
	// hurry tells an attempt that waits for its turn that a caller is waiting too.
	hurry chan struct{}

	// reporting keeps the calls of report in order. Callers who have a token never wait for it.
	reporting sync.Mutex
	report    func(State)

	mu    sync.Mutex
	state State
	timer *time.Timer
	// ended is closed once the latest attempt has ended and been reported.
	ended chan struct{}
	// isStale asks for a new attempt as soon as none is under way.
	isStale      bool
	lastRejected time.Time
}

// Add takes on one more target, before or during Run. report is called after each attempt, before the
// callers who waited for it return. It is also called when the token is withdrawn, and at times in between.
func (b *Broker) Add(source Source, report func(State)) *Target {
	t := &Target{broker: b, source: source, report: report, hurry: make(chan struct{})}
	t.ctx, t.Remove = context.WithCancel(b.ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state.InBackground = !b.onDemand
	t.timer = time.AfterFunc(clockCheck, func() { t.update(func() {}) })
	t.plan()
	return t
}

// State returns the target's state without waiting. It has the zero Token when none may be served.
func (t *Target) State() State {
	t.mu.Lock()
	defer t.mu.Unlock()
	state := t.state
	if state.ServableFor() <= 0 {
		state.Token = exchange.Token{}
	}
	return state
}

// update changes the state, acts on it and reports it, unless the target has ended.
func (t *Target) update(change func()) {
	t.reporting.Lock()
	defer t.reporting.Unlock()
	if t.ctx.Err() != nil {
		return
	}
	t.mu.Lock()
	change()
	t.plan()
	t.mu.Unlock()
	t.report(t.State())
}

// plan begins an attempt if one is due, and sets the timer for the next one or for the token's end. It needs t.mu.
func (t *Target) plan() {
	pause, untilDue := clockCheck, budget.Until(t.state.NextAttempt)
	if t.isStale || t.state.InBackground && untilDue <= 0 {
		t.begin()
	}
	for _, wait := range []time.Duration{untilDue, t.state.ServableFor()} {
		if wait > 0 {
			pause = min(pause, wait)
		}
	}
	t.timer.Reset(pause)
}

// begin starts an attempt, unless one is under way. It needs t.mu.
func (t *Target) begin() {
	if !t.state.UnderWay {
		t.state.UnderWay, t.isStale, t.ended = true, false, make(chan struct{})
		go t.attemptInTurn(t.ended)
	}
}

func (t *Target) attemptInTurn(ended chan struct{}) {
	var reserved, lender chan struct{}
	for lender == nil {
		select {
		case <-t.broker.turns:
			lender = t.broker.turns
		case <-reserved:
			lender = reserved
		case <-t.hurry:
			reserved = t.broker.reservedTurns
		case <-t.ctx.Done():
			return
		}
	}
	ctx, cancel := context.WithTimeout(t.ctx, budget.Attempt)
	defer cancel()
	token, err := t.source(renewal.WithNeed(ctx, t.State().Need))
	t.update(func() { t.state.Record(token, err) })
	if t.ctx.Err() == nil { // Otherwise there is no result, and callers get ErrStopped.
		close(ended)
	}
	lender <- struct{}{}
}

// Attempt returns once an attempt has ended since seen, and makes one now if need be.
func (t *Target) Attempt(ctx context.Context, seen State) error {
	t.mu.Lock()
	if t.state.Attempts == seen.Attempts {
		t.state.Need.MinTTL = max(t.state.Need.MinTTL, seen.Need.MinTTL)
		t.begin()
	}
	t.mu.Unlock()
	return t.Await(ctx)
}

// Await returns once the latest attempt has ended, well or not. The attempt goes on if ctx ends first.
// On demand, it waits in vain for a target that has never been tried.
func (t *Target) Await(ctx context.Context) error {
	t.mu.Lock()
	ended := t.ended
	t.mu.Unlock()
	for {
		select {
		case t.hurry <- struct{}{}:
		case <-ended:
			return nil
		case <-t.ctx.Done():
			return ErrStopped
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Renew has a new attempt made whatever the back-off, as when the source's credential has changed.
func (t *Target) Renew() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.isStale = true
	t.begin()
}

// Rejected takes note that a service has refused a token, and reports whether that is
// still the current one. If so, a renewal begins, at most once in 10 s.
func (t *Target) Rejected(token exchange.Token) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if token.Value != t.state.Token.Value {
		return false
	}
	t.state.Need.Refused = token.Value
	// While attempts fail or one is under way, the next is already arranged.
	if t.state.Err == nil && !t.state.UnderWay && time.Since(t.lastRejected) >= renewal.CallerGap {
		t.lastRejected = time.Now()
		t.begin()
	}
	return true
}
