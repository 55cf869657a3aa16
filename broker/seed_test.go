package broker_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// dice stands in for the generator behind the jitter, which several targets may use at once.
var dice = struct {
	sync.Mutex
	*rand.Rand
}{Rand: rand.New(rand.NewPCG(0, 0))}

func rollDice() float64 {
	dice.Lock()
	defer dice.Unlock()
	return dice.Float64()
}

// simulateWith runs a test on a virtual clock, with a jitter that follows from seed, whichever tests ran before.
func simulateWith(t *testing.T, seed uint64, test func(*testing.T)) {
	dice.Lock()
	dice.Rand = rand.New(rand.NewPCG(seed, 8693))
	dice.Unlock()
	synctest.Test(t, test)
}

func simulate(t *testing.T, test func(*testing.T)) { simulateWith(t, 1, test) }

func TestTheSeedDecidesTheJitter(t *testing.T) {
	attemptsWith := func(seed uint64) []time.Time {
		i := &issuer{lifetime: lifetime}
		simulateWith(t, seed, func(t *testing.T) {
			startTarget(t, i)
			time.Sleep(time.Hour)
		})
		return i.attempts
	}
	first, again, other := attemptsWith(1), attemptsWith(1), attemptsWith(2)
	if !slices.EqualFunc(first, again, time.Time.Equal) || slices.EqualFunc(first, other, time.Time.Equal) {
		t.Fatalf("seed 1 gave %v and then %v, and seed 2 gave %v", first, again, other)
	}
}
