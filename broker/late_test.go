package broker_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
)

// As when a laptop sleeps in the middle of an exchange. A refusal would be retried slowly.
func TestTokenThatArrivesLateIsAnOutage(t *testing.T) {
	simulate(t, func(t *testing.T) {
		b := start(t, broker.Config{Sources: map[string]broker.Source{"a": func(context.Context) (exchange.Token, error) {
			sent := time.Now().Add(-time.Hour)
			return exchange.Token{Value: exchange.NewSecret("late"), IssuedAt: sent, ExpiresAt: sent.Add(lifetime)}, nil
		}}})
		_, err := b.Token(t.Context(), "a", 0)
		if failure, ok := errors.AsType[*exchange.Error](err); !ok || failure.Code != exchange.IssuerUnavailable {
			t.Fatalf("got %#v", err)
		}
	})
}

// A source that renews a lease, as the Vault login does, can save it only before it ends.
func TestALastAttemptComesBeforeTheTokenEnds(t *testing.T) {
	for seed := range uint64(20) {
		simulateWith(t, seed, func(t *testing.T) {
			began := time.Now()
			end := began.Add(lifetime)
			var saved atomic.Bool
			source := func(context.Context) (exchange.Token, error) {
				now := time.Now()
				if now.After(began) && now.Before(end.Add(-7*time.Second)) {
					return exchange.Token{}, &exchange.Error{Code: exchange.IssuerUnavailable, Message: "sealed"}
				}
				saved.CompareAndSwap(false, now.After(began) && now.Before(end))
				return exchange.Token{Value: exchange.NewSecret("lease"), IssuedAt: now, ExpiresAt: now.Add(lifetime)}, nil
			}
			start(t, broker.Config{Sources: map[string]broker.Source{"a": source}})
			time.Sleep(lifetime)
			if !saved.Load() {
				t.Errorf("seed %d: the back-off overshot the lease", seed)
			}
		})
	}
}
