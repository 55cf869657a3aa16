package broker_test

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
)

func TestMain(m *testing.M) {
	// In Go 1.26 the timers of a synctest bubble share one race context, and the
	// detector crashes when two fire at once. It finds races on one thread too.
	runtime.GOMAXPROCS(1)
	renewal.Random = rollDice
	goleak.VerifyTestMain(m)
}

const (
	lifetime = 15 * time.Minute
	margin   = 30 * time.Second
)

var (
	errOutage  = &exchange.Error{Code: exchange.IssuerUnavailable, Message: "down"}
	errRefusal = &exchange.Error{Code: exchange.CredentialRejected, Message: "refused"}
)

// An issuer is a Source under the test's control.
type issuer struct {
	mu       sync.Mutex
	lifetime time.Duration // Zero makes tokens that never expire.
	delay    time.Duration
	err      error
	attempts []time.Time
	inFlight int
	overlaps int
}

func (i *issuer) set(delay time.Duration, err error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.delay, i.err = delay, err
}

func (i *issuer) count() int {
	synctest.Wait()
	i.mu.Lock()
	defer i.mu.Unlock()
	return len(i.attempts)
}

func (i *issuer) fetch(ctx context.Context) (exchange.Token, error) {
	i.mu.Lock()
	token := exchange.Token{Value: exchange.NewSecret(strconv.Itoa(len(i.attempts))), IssuedAt: time.Now()}
	if i.lifetime > 0 {
		token.ExpiresAt = token.IssuedAt.Add(i.lifetime)
	}
	i.attempts = append(i.attempts, token.IssuedAt)
	i.overlaps += i.inFlight
	i.inFlight++
	delay, err := i.delay, i.err
	i.mu.Unlock()
	defer func() {
		i.mu.Lock()
		defer i.mu.Unlock()
		i.inFlight--
	}()
	select {
	case <-time.After(delay):
		return token, err
	case <-ctx.Done():
		return exchange.Token{}, errOutage
	}
}

// start runs a broker until the bubble's test ends.
func start(t *testing.T, config broker.Config) *broker.Broker {
	b := broker.New(config)
	var running sync.WaitGroup
	running.Go(func() { b.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return b
}

func startOne(t *testing.T, i *issuer) *broker.Broker {
	return start(t, broker.Config{Sources: map[string]broker.Source{"a": i.fetch}})
}

// add gives b one more target, for a test that looks at its state or acts on it.
func add(b *broker.Broker, source broker.Source) *broker.Target {
	return b.Add(source, func(broker.State) {})
}

func startTarget(t *testing.T, i *issuer) *broker.Target {
	return add(start(t, broker.Config{}), i.fetch)
}

func tokenOf(t *testing.T, target *broker.Target) exchange.Token {
	t.Helper()
	token, err := renewal.Token(t.Context(), target, 0)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

// renew returns the error of the attempt that Renew begins or finds under way.
func renew(t *testing.T, target *broker.Target) error {
	target.Renew()
	return cmp.Or(target.Await(t.Context()), target.State().Err)
}

func mustToken(t *testing.T, b *broker.Broker, minTTL time.Duration) exchange.Token {
	t.Helper()
	token, err := b.Token(t.Context(), "a", minTTL)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func TestThousandCallersShareOneAttempt(t *testing.T) {
	for _, outcome := range []error{nil, errRefusal} {
		simulate(t, func(t *testing.T) {
			i := &issuer{lifetime: lifetime, delay: time.Second, err: outcome}
			b := startOne(t, i)
			var callers sync.WaitGroup
			for range 1000 {
				callers.Go(func() {
					for range 2 {
						if _, err := b.Token(t.Context(), "a", 0); !errors.Is(err, outcome) {
							t.Errorf("got %v, want %v", err, outcome)
						}
					}
				})
			}
			callers.Wait()
			if n := i.count(); n != 1 {
				t.Fatalf("%d exchanges", n)
			}
		})
	}
}

func TestDayOfRenewals(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{lifetime: lifetime, delay: 3 * time.Second}
		b := startOne(t, i)
		mustToken(t, b, 0)
		for end := time.Now().Add(24 * time.Hour); time.Now().Before(end); time.Sleep(2 * time.Second) {
			asked := time.Now()
			if left := mustToken(t, b, 0).Remaining(); left < lifetime*44/100 || time.Since(asked) > 0 {
				t.Fatalf("waited %s for a token with %s left", time.Since(asked), left)
			}
		}
		gaps := map[time.Duration]bool{}
		for n := range i.count() - 1 {
			gap := i.attempts[n+1].Sub(i.attempts[n])
			if gaps[gap] = true; gap < lifetime*40/100 || gap > lifetime*55/100 {
				t.Fatalf("renewed after %s", gap)
			}
		}
		if len(gaps) < 150 {
			t.Fatalf("only %d different gaps: no jitter", len(gaps))
		}
	})
}

func TestOutageServesUntilTheMargin(t *testing.T) {
	for life, margin := range map[time.Duration]time.Duration{lifetime: margin, time.Minute: 6 * time.Second} {
		for _, delay := range []time.Duration{0, time.Hour} {
			simulate(t, func(t *testing.T) {
				i := &issuer{lifetime: life}
				withdrawn := make(chan time.Time, 1000)
				b := start(t, broker.Config{}).Add(i.fetch, func(s broker.State) {
					if s.Token.Value.Reveal() == "" {
						withdrawn <- time.Now()
					}
				})
				first := tokenOf(t, b)
				i.set(delay, errOutage)
				time.Sleep(life - margin - time.Nanosecond)
				if tokenOf(t, b).Value != first.Value {
					t.Fatal("not the cached token")
				}
				time.Sleep(time.Nanosecond)
				if _, err := renewal.Token(t.Context(), b, 0); !errors.Is(err, errOutage) {
					t.Fatalf("at the margin: %v", err)
				}
				if left := first.ExpiresAt.Sub(<-withdrawn); left != margin {
					t.Fatalf("withdrawn with %s left", left)
				}
				i.set(0, nil)
				time.Sleep(time.Minute)
				tokenOf(t, b)
			})
		}
	}
}

func TestRetryPace(t *testing.T) {
	for name, c := range map[string]struct {
		err           error
		fewest, most  int
		shortestPause time.Duration
	}{
		"outage":      {errOutage, 250, 370, 500 * time.Millisecond},
		"refusal":     {errRefusal, 22, 42, 10 * time.Second},
		"Retry-After": {&exchange.Error{Code: exchange.IssuerUnavailable, RetryAfter: 5 * time.Minute}, 10, 13, 5 * time.Minute},
	} {
		simulate(t, func(t *testing.T) {
			i := &issuer{lifetime: lifetime, err: c.err}
			b := startTarget(t, i)
			for end := time.Now().Add(time.Hour); time.Now().Before(end); {
				_, _ = renewal.Token(t.Context(), b, 0)
				time.Sleep(time.Second)
			}
			n := i.count()
			if pause := i.attempts[1].Sub(i.attempts[0]); n < c.fewest || n > c.most || pause < c.shortestPause {
				t.Errorf("%s: %d attempts in an hour, the second after %s", name, n, pause)
			}
			i.set(0, nil)
			asked := time.Now()
			if err := renew(t, b); err != nil || time.Since(asked) > 0 {
				t.Errorf("%s: Renew took %s: %v", name, time.Since(asked), err)
			}
		})
	}
}

func TestRenewDoesNotSettleForAnAttemptThatHadBegun(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{lifetime: lifetime, delay: time.Second, err: errRefusal}
		b := startTarget(t, i)
		synctest.Wait()
		i.set(time.Second, nil)
		b.Renew()
		time.Sleep(2 * time.Second)
		if n, err := i.count(), b.State().Err; err != nil || n != 2 {
			t.Fatalf("%d attempts: %v", i.count(), err)
		}
	})
}

func TestTargetsFailIndependently(t *testing.T) {
	simulate(t, func(t *testing.T) {
		good, hung := &issuer{lifetime: lifetime}, &issuer{delay: time.Hour}
		b := start(t, broker.Config{Sources: map[string]broker.Source{"a": good.fetch}})
		other := add(b, hung.fetch)
		began := time.Now()
		if mustToken(t, b, 0); time.Since(began) > 0 {
			t.Fatal("the good target waited")
		}
		_ = other.Await(t.Context())
		if status := other.State(); time.Since(began) > 10*time.Second || !errors.Is(status.Err, errOutage) {
			t.Fatalf("ready after %s with %v", time.Since(began), status.Err)
		}
		if _, err := b.Token(t.Context(), "nope", 0); !errors.Is(err, broker.ErrUnknownTarget) {
			t.Fatal(err)
		}
	})
}

func TestCallerWhoLeavesDoesNotEndTheAttempt(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{lifetime: lifetime, delay: 2 * time.Second}
		b := startOne(t, i)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := b.Token(ctx, "a", 0); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		if mustToken(t, b, 0); i.count() != 1 {
			t.Fatalf("%d exchanges", i.count())
		}
	})
}

func TestWaitIsBoundedEvenIfTheSourceIsNot(t *testing.T) {
	simulate(t, func(t *testing.T) {
		b := start(t, broker.Config{Sources: map[string]broker.Source{"a": func(context.Context) (exchange.Token, error) {
			<-t.Context().Done()
			return exchange.Token{}, errOutage
		}}})
		began := time.Now()
		if _, err := b.Token(t.Context(), "a", 0); err == nil || time.Since(began) >= 10*time.Second {
			t.Fatalf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestMinTTL(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{lifetime: lifetime}
		b := startOne(t, i)
		time.Sleep(5 * time.Minute)
		if mustToken(t, b, 9*time.Minute); i.count() != 1 {
			t.Fatal("renewed needlessly")
		}
		if left := mustToken(t, b, 12*time.Minute).Remaining(); left != lifetime || i.count() != 2 {
			t.Fatalf("%s left after %d exchanges", left, i.count())
		}
		time.Sleep(2 * time.Second)
		for _, impossible := range []time.Duration{time.Hour, lifetime - time.Second} {
			if _, err := b.Token(t.Context(), "a", impossible); !errors.Is(err, broker.ErrTTLTooLong) || i.count() != 2 {
				t.Fatalf("%d exchanges: %v", i.count(), err)
			}
		}
	})
}

func TestRejectionsAreRateLimited(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{lifetime: lifetime}
		b := startTarget(t, i)
		first := tokenOf(t, b)
		for range 600 {
			b.Rejected(tokenOf(t, b))
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(time.Minute)
		b.Rejected(first)
		if n := i.count(); n != 1+6 {
			t.Fatalf("%d exchanges for a minute of refusals and one of a replaced token", n)
		}
	})
}

func TestStaticTokenOutlastsOnlyABriefFailure(t *testing.T) {
	simulate(t, func(t *testing.T) {
		i := &issuer{}
		b := startTarget(t, i)
		time.Sleep(24 * time.Hour)
		i.set(0, errRefusal)
		_ = renew(t, b)
		time.Sleep(29 * time.Second)
		if _, err := renewal.Token(t.Context(), b, time.Hour); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		if _, err := renewal.Token(t.Context(), b, 0); !errors.Is(err, errRefusal) {
			t.Fatal(err)
		}
	})
}

func TestStoppedBrokerFreesItsCallers(t *testing.T) {
	simulate(t, func(t *testing.T) {
		b := broker.New(broker.Config{Sources: map[string]broker.Source{"a": (&issuer{delay: time.Hour}).fetch}})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go b.Run(ctx)
		if _, err := b.Token(t.Context(), "a", 0); !errors.Is(err, broker.ErrStopped) {
			t.Fatal(err)
		}
	})
}

func TestNoAttemptIsMadeBeforeRunOrOutlastsIt(t *testing.T) {
	simulate(t, func(t *testing.T) {
		var begun, ended atomic.Int32
		b := broker.New(broker.Config{})
		for range 40 {
			add(b, func(ctx context.Context) (exchange.Token, error) {
				begun.Add(1)
				defer ended.Add(1)
				<-ctx.Done()
				time.Sleep(time.Second)
				return exchange.Token{}, errOutage
			})
		}
		time.Sleep(time.Minute)
		early := begun.Load()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		b.Run(ctx)
		atReturn := ended.Load()
		time.Sleep(time.Minute)
		if early != 0 || atReturn != 16 || begun.Load() != 16 {
			t.Fatalf("%d attempts before Run, %d ended within it, and %d in all", early, atReturn, begun.Load())
		}
	})
}
