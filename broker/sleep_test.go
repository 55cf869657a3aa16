package broker

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/tokenbroker/tokenbroker/exchange"
)

// asAfterSleep makes t look as it does once the machine has slept for d: that
// much older by the wall clock, and no older by the monotonic one. Package time
// has no way to build such a value, so this moves the seconds that it keeps in
// bits 30 to 62 of its first word.
func asAfterSleep(t time.Time, d time.Duration) time.Time {
	*(*uint64)(unsafe.Pointer(&t)) -= uint64(d/time.Second) << 30
	return t
}

func TestLaptopWakingFromSleep(t *testing.T) {
	var exchanges atomic.Int32
	b := New(Config{Sources: map[string]Source{"a": func(context.Context) (exchange.Token, error) {
		exchanges.Add(1)
		return exchange.Token{Value: exchange.NewSecret("t"), IssuedAt: time.Now(), ExpiresAt: time.Now().Add(15 * time.Minute)}, nil
	}}})
	var running sync.WaitGroup
	running.Go(func() { b.Run(t.Context()) })
	t.Cleanup(running.Wait)
	target := b.named["a"]
	if err := target.Await(t.Context()); err != nil {
		t.Fatal(err)
	}

	target.mu.Lock()
	for _, moment := range []*time.Time{&target.state.Token.IssuedAt, &target.state.Token.ExpiresAt, &target.state.NextAttempt, &target.state.Earliest} {
		*moment = asAfterSleep(*moment, time.Hour)
	}
	stale := target.state.Token
	target.mu.Unlock()
	if time.Until(stale.ExpiresAt) < time.Minute || time.Until(stale.ExpiresAt.Round(0)) > 0 {
		t.Fatal("the two clocks do not disagree: has time.Time changed?")
	}

	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() {
			if token, err := b.Token(t.Context(), "a", 0); err != nil || token.Value == stale.Value {
				t.Errorf("got the token from before the sleep, or %v", err)
			}
		})
	}
	callers.Wait()
	if exchanges.Load() != 2 {
		t.Fatalf("%d exchanges", exchanges.Load())
	}
}
