package broker_test

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
)

// Both cases are the worst: the whole fleet starts in the same instant.
func TestFleetRidesOutAnOutage(t *testing.T) {
	const fleet, outage = 1000, 10 * time.Minute
	for name, healthyFor := range map[string]time.Duration{"started in the outage": 0, "due to renew as it begins": 6 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T) {
				begins := time.Now().Add(healthyFor)
				ends := begins.Add(outage)
				issuers, brokers := make([]*issuer, fleet), make([]*broker.Target, fleet)
				for n := range fleet {
					issuers[n] = &issuer{lifetime: lifetime}
					brokers[n] = add(start(t, broker.Config{}), func(ctx context.Context) (exchange.Token, error) {
						token, err := issuers[n].fetch(ctx)
						if !token.IssuedAt.Before(begins) && token.IssuedAt.Before(ends) {
							err = errOutage
						}
						return token, err
					})
				}
				time.Sleep(time.Until(ends.Add(time.Minute)))
				synctest.Wait()

				during, perSecond, slowest := 0, make([]int, 61), time.Duration(0)
				for n, i := range issuers {
					after := slices.IndexFunc(i.attempts, func(at time.Time) bool { return !at.Before(ends) })
					if after < 0 || brokers[n].State().Err != nil {
						t.Fatalf("broker %d has not recovered after 60 s", n)
					}
					during += after - slices.IndexFunc(i.attempts, func(at time.Time) bool { return !at.Before(begins) })
					slowest = max(slowest, i.attempts[after].Sub(ends))
					perSecond[i.attempts[after].Sub(ends)/time.Second]++
				}
				pace, busiest := outage*fleet/time.Duration(during), slices.Max(perSecond)
				t.Logf("one attempt per target every %s; all recovered in %s; busiest second afterwards: %d",
					pace.Round(100*time.Millisecond), slowest.Round(time.Second), busiest)
				if pace < 10*time.Second || busiest > fleet/10 {
					t.Fatal("the fleet stampedes")
				}
			})
		})
	}
}

func liveHeap() int64 {
	synctest.Wait()
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestWeekOfRenewalsKeepsMemoryFlat(t *testing.T) {
	simulate(t, func(t *testing.T) {
		var renewals atomic.Int64
		sources := map[string]broker.Source{}
		for n := range 3 {
			sources[strconv.Itoa(n)] = func(context.Context) (exchange.Token, error) {
				renewals.Add(1)
				return exchange.Token{Value: exchange.NewSecret(string(make([]byte, 2000))), ExpiresAt: time.Now().Add(lifetime)}, nil
			}
		}
		start(t, broker.Config{Sources: sources})
		time.Sleep(24 * time.Hour)
		firstDay, goroutines := liveHeap(), runtime.NumGoroutine()
		time.Sleep(6 * 24 * time.Hour)
		growth := liveHeap() - firstDay
		t.Logf("%d renewals; the heap grew by %d bytes from day 1 to day 7", renewals.Load(), growth)
		if growth > 64<<10 || runtime.NumGoroutine() > goroutines {
			t.Fatalf("goroutines went from %d to %d", goroutines, runtime.NumGoroutine())
		}
	})
}
