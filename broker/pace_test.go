package broker_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
)

func TestTokenThatArrivesPastHalfLifeIsNotFetchedInALoop(t *testing.T) {
	simulate(t, func(t *testing.T) {
		var attempts atomic.Int32
		issued := time.Now().Add(-10 * time.Minute)
		start(t, broker.Config{Sources: map[string]broker.Source{"a": func(ctx context.Context) (exchange.Token, error) {
			if attempts.Add(1) > 1000 {
				<-ctx.Done() // Lets the bubble's clock move on.
			}
			return exchange.Token{Value: exchange.NewSecret("old"), IssuedAt: issued, ExpiresAt: issued.Add(lifetime)}, nil
		}}})
		time.Sleep(4 * time.Minute)
		if n := attempts.Load(); n < 2 || n > 10 {
			t.Fatalf("%d attempts", n)
		}
	})
}

func TestTokenIsRenewedWithinItsOwnLimit(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{lifetime: lifetime}
		b := start(t, broker.Config{Sources: map[string]broker.Source{"a": func(ctx context.Context) (exchange.Token, error) {
			token, err := i.fetch(ctx)
			token.RenewWithin = 4 * time.Minute
			return token, err
		}}})
		for range 3600 {
			if age := time.Since(mustToken(t, b, 0).IssuedAt); age >= 4*time.Minute {
				t.Fatalf("served at the age of %s", age)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestAttemptsTakeTurnsAndACallerGoesFirst(t *testing.T) {
	simulate(t, func(t *testing.T) {
		shared := &issuer{lifetime: lifetime, delay: time.Second}
		b := start(t, broker.Config{})
		var targets []*broker.Target
		for range 300 {
			targets = append(targets, add(b, shared.fetch))
		}
		if n := shared.count(); n != 16 {
			t.Fatalf("%d attempts at once", n)
		}
		for _, n := range []int{17, 150, 299} {
			asked := time.Now()
			if tokenOf(t, targets[n]); time.Since(asked) > time.Second {
				t.Fatalf("target %d after %s", n, time.Since(asked))
			}
		}
		time.Sleep(20 * time.Second)
		for n, target := range targets {
			if state := target.State(); state.Attempts != 1 || state.Err != nil {
				t.Fatalf("target %d ran out of time in the queue: %v", n, state.Err)
			}
		}
	})
}

func TestWaitingCallerBringsTheNextAttemptForward(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{lifetime: lifetime, err: errOutage}
		b := startTarget(t, i)
		for i.count() < 4 {
			time.Sleep(100 * time.Millisecond)
		}
		i.set(0, nil)
		time.Sleep(time.Second)
		if time.Until(b.State().NextAttempt) < 2*time.Second {
			t.Fatal("the next attempt is due anyway")
		}
		tokenOf(t, b)
		if pause := i.attempts[4].Sub(i.attempts[3]); pause < 4*time.Second || pause > 5*time.Second {
			t.Fatalf("tried again after %s", pause)
		}
	})
}

func TestRetryAfterIsCapped(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{err: &exchange.Error{Code: exchange.IssuerUnavailable, RetryAfter: time.Hour}}
		startOne(t, i)
		time.Sleep(15*time.Minute - time.Second)
		before := i.count()
		time.Sleep(time.Second)
		if before != 1 || i.count() != 2 {
			t.Fatalf("%d attempts before 15 minutes, and %d then", before, i.count())
		}
	})
}

func TestOnDemandCostsNothingWhileIdle(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{lifetime: lifetime, delay: time.Second}
		b := start(t, broker.Config{Sources: map[string]broker.Source{"a": i.fetch}, OnDemand: true})
		for round := range 2 {
			time.Sleep(13 * time.Minute)
			if i.count() != round {
				t.Fatalf("%d attempts with no caller", i.count())
			}
			var callers sync.WaitGroup
			for range 200 {
				callers.Go(func() {
					if token, err := b.Token(t.Context(), "a", 0); err != nil || token.Remaining() < lifetime-time.Second {
						t.Errorf("%s left, %v", token.Remaining(), err)
					}
				})
			}
			callers.Wait()
		}
		time.Sleep(10 * time.Minute)
		i.set(time.Hour, nil)
		asked := time.Now()
		if mustToken(t, b, 0); time.Since(asked) != 2*time.Second || i.count() != 3 {
			t.Fatalf("fell back on the old token after %s and %d attempts", time.Since(asked), i.count())
		}
	})
}
