package broker_test

import (
	"flag"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
)

// A step changes the issuer, lets time pass, and then asks for a token.
type step struct {
	Delay, Pause, MinTTL time.Duration
	Err                  error
	Renew, Reject        bool
}

func seconds(t *rapid.T, name string, choices ...float64) time.Duration {
	return time.Duration(rapid.SampledFrom(choices).Draw(t, name) * float64(time.Second))
}

func TestRulesHoldWhateverHappens(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		_ = seed.Value.Set("8693")
	}
	steps := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) step {
		return step{
			Delay:  seconds(t, "delay", 0, 0, 0.2, 5, 3600),
			Pause:  seconds(t, "pause", 0, 0.1, 1, 11, 29, 200, 449, 869),
			MinTTL: seconds(t, "minTTL", 0, 0, 0, 5, 600, 895),
			Err:    rapid.SampledFrom([]error{nil, nil, errOutage, errRefusal}).Draw(t, "err"),
			Renew:  rapid.IntRange(0, 9).Draw(t, "renew") == 9,
			Reject: rapid.Bool().Draw(t, "reject"),
		}
	}), 10, 60)
	rapid.Check(t, func(rt *rapid.T) {
		life, script := seconds(rt, "lifetime", 4, 60, 900, 3600), steps.Draw(rt, "steps")
		seed := rapid.Uint64().Draw(rt, "seed")
		var broken error
		simulateWith(t, seed, func(t *testing.T) { broken = play(t, life, script) })
		if broken != nil {
			rt.Fatal(broken)
		}
	})
}

func play(t *testing.T, life time.Duration, script []step) error {
	i := &issuer{lifetime: life}
	b := startTarget(t, i)
	margin := min(margin, life/10)
	var held exchange.Token
	for n, s := range script {
		synctest.Wait()
		i.set(s.Delay, s.Err)
		if s.Renew {
			_ = renew(t, b)
		}
		if s.Reject {
			b.Rejected(held)
		}
		time.Sleep(s.Pause)
		asked, heldFor := time.Now(), time.Until(held.ExpiresAt)
		token, err := renewal.Token(t.Context(), b, s.MinTTL)
		switch waited := time.Since(asked); {
		case waited >= 10*time.Second:
			return fmt.Errorf("step %d waited %s", n, waited)
		case heldFor > margin && heldFor >= s.MinTTL && (waited > 0 || err != nil):
			return fmt.Errorf("step %d waited %s and got %w, with a good token cached", n, waited, err)
		case err == nil && (token.Remaining() <= margin || token.Remaining() < s.MinTTL):
			return fmt.Errorf("step %d got a token with %s left", n, token.Remaining())
		case err == nil:
			held = token
		}
	}
	i.set(0, nil)
	time.Sleep(200 * time.Second)
	if _, err := renewal.Token(t.Context(), b, 0); err != nil {
		return fmt.Errorf("no recovery: %w", err)
	}
	if i.count(); i.overlaps > 0 {
		return fmt.Errorf("%d attempts overlapped", i.overlaps)
	}
	return nil
}
