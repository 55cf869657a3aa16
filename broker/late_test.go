package broker_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
)

// As when a laptop sleeps in the middle of an exchange. A refusal would be retried slowly.
func TestTokenThatArrivesLateIsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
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
