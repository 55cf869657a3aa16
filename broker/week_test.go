package broker_test

import (
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
)

// Without a hub, each of these 40,320 retries is a new pod and a new exchange.
func TestOnDemandThroughAWeekOfRetries(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{lifetime: 900 * time.Second}
		b := start(t, broker.Config{Sources: map[string]broker.Source{"a": i.fetch}, OnDemand: true})
		for begun := time.Now(); time.Since(begun) < 7*24*time.Hour; time.Sleep(15 * time.Second) {
			if left := mustToken(t, b, 0).Remaining(); left < 5*time.Minute {
				t.Fatalf("a token with %s left", left)
			}
		}
		if i.count() >= 1600 {
			t.Errorf("%d exchanges", i.count())
		}
	})
}
