package broker

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/policy"
)

const (
	attemptLimit = 9 * time.Second
	waitLimit    = 9500 * time.Millisecond
	// Timers stop while a laptop sleeps, so a target looks at the clock this often.
	clockCheck = 5 * time.Second
	// A token without an expiry is fetched again this often, and is served this
	// long after its source starts to fail.
	endlessRecheck = 5 * time.Minute
	endlessGrace   = 30 * time.Second
)

// A target is one token and the goroutine that renews it. Only that goroutine
// calls the source, so there is never more than one attempt at a time.
type target struct {
	name     string
	source   Source
	onChange func(Status)
	rand     *rand.Rand
	wake     chan struct{}

	mu           sync.Mutex
	token        exchange.Token
	err          error
	failures     int
	failingSince time.Time
	lastAttempt  time.Time
	nextAttempt  time.Time
	lastRejected time.Time
	// Each channel is closed when its attempt ends: the one under way, and one that
	// was asked for and has not begun.
	running, requested chan struct{}
}

func (t *target) run(ctx context.Context, attempted func()) {
	defer attempted()
	timer := time.NewTimer(0)
	defer timer.Stop()
	var results chan result
	for {
		if results == nil && t.begin() {
			// The attempt has a goroutine of its own, so that a token which dies while
			// the issuer hangs is still withdrawn on time.
			results = make(chan result, 1)
			go t.fetch(ctx, results)
		}
		timer.Reset(t.pause())
		select {
		case <-ctx.Done():
			if results != nil {
				<-results
			}
			return
		case r := <-results:
			if ctx.Err() != nil {
				return
			}
			results = nil
			t.finish(r)
			attempted()
		case <-t.wake:
		case <-timer.C:
		}
		t.withdrawIfDying()
	}
}

type result struct {
	token exchange.Token
	err   error
}

func (t *target) fetch(ctx context.Context, results chan<- result) {
	ctx, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	token, err := t.source(ctx)
	if token.IssuedAt.IsZero() {
		token.IssuedAt = time.Now()
	}
	switch {
	case err != nil || policy.Serves(token, 0):
	case token.Value != exchange.Secret{} && token.Lifetime() > 0:
		err = &exchange.Error{Code: exchange.IssuerUnavailable, Message: "the token took most of its life to arrive", Hint: "try again"}
	default:
		err = &exchange.Error{
			Code: exchange.TokenInvalid, Message: "the token was empty or had expired when it arrived",
			Hint: "check the issuer's token lifetime",
		}
	}
	results <- result{token, err}
}

// begin marks an attempt as under way, if one is wanted.
func (t *target) begin() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.requested == nil && until(t.nextAttempt) > 0 {
		return false
	}
	t.running, t.requested = t.requested, nil
	if t.running == nil {
		t.running = make(chan struct{})
	}
	return true
}

func (t *target) finish(r result) {
	t.mu.Lock()
	now := time.Now()
	t.err, t.lastAttempt = r.err, now
	switch {
	case r.err != nil:
		if t.failures++; t.failures == 1 {
			t.failingSince = now
		}
		t.nextAttempt = now.Add(policy.RetryAfter(r.err, t.failures, t.rand))
	case r.token.ExpiresAt.IsZero():
		t.token, t.failures, t.nextAttempt = r.token, 0, now.Add(endlessRecheck)
	default:
		t.token, t.failures, t.nextAttempt = r.token, 0, r.token.IssuedAt.Add(policy.RenewAfter(r.token, t.rand))
	}
	attempt := t.running
	t.running = nil
	t.mu.Unlock()
	t.notify()
	close(attempt)
}

func (t *target) withdrawIfDying() {
	t.mu.Lock()
	dying := t.token.Value != exchange.Secret{} && t.servableFor() <= 0
	if dying {
		t.token = exchange.Token{}
	}
	t.mu.Unlock()
	if dying {
		t.notify()
	}
}

func (t *target) notify() {
	if t.onChange != nil {
		t.onChange(t.status())
	}
}

// pause is how long nothing needs doing.
func (t *target) pause() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	pause := clockCheck
	if t.running == nil {
		pause = min(pause, until(t.nextAttempt))
	}
	if t.token.Value != (exchange.Secret{}) {
		pause = min(pause, t.servableFor())
	}
	return pause
}

// servableFor needs t.mu and a token.
func (t *target) servableFor() time.Duration {
	if t.token.ExpiresAt.IsZero() && t.err != nil {
		return until(t.failingSince.Add(endlessGrace))
	}
	return t.token.Remaining() - policy.Margin(t.token)
}

// lookUp returns a token, a cause or, if the caller may wait, an attempt to wait for.
func (t *target) lookUp(minTTL time.Duration, mayWait bool) (exchange.Token, <-chan struct{}, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case policy.Serves(t.token, minTTL) && t.servableFor() > 0:
		return t.token, nil, nil
	case !policy.CanEverServe(t.token, minTTL):
		return exchange.Token{}, nil, t.tooShort()
	case !mayWait:
		return exchange.Token{}, nil, cmp.Or(t.err, t.tooShort())
	case t.running != nil:
		return exchange.Token{}, t.running, nil
	case t.err != nil && t.requested == nil && until(t.nextAttempt) > 0:
		return exchange.Token{}, nil, t.err
	}
	return exchange.Token{}, t.request(), nil
}

func (t *target) tooShort() error {
	return fmt.Errorf("%w: they last %s", ErrTTLTooLong, t.token.Lifetime().Round(time.Second))
}

// request asks for an attempt that begins after now. It needs t.mu.
func (t *target) request() <-chan struct{} {
	if t.requested == nil {
		t.requested = make(chan struct{})
		select {
		case t.wake <- struct{}{}:
		default:
		}
	}
	return t.requested
}

func (t *target) rejected(token exchange.Token) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// While attempts fail or one is under way, the next is already arranged.
	if token.Value == t.token.Value && t.err == nil && t.running == nil && time.Since(t.lastRejected) >= policy.RenewalGap {
		t.lastRejected = time.Now()
		t.request()
	}
}

func (t *target) status() Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	status := Status{Target: t.name, Err: t.err, LastAttempt: t.lastAttempt, NextAttempt: t.nextAttempt}
	if t.servableFor() > 0 {
		status.Token = t.token
	}
	return status
}

// until believes the wall clock when it is further on, as it is after a sleep.
func until(deadline time.Time) time.Duration {
	return min(time.Until(deadline), time.Until(deadline.Round(0)))
}
