package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func onDisk(c *config.Config) *Engine {
	return testkit.Must(New(Options{Config: c, Log: slog.New(slog.DiscardHandler), OnDisk: true}))
}

func get(t *testing.T, c *config.Config, minTTL time.Duration) (string, error) {
	token, err := onDisk(c).Token(t.Context(), "kubernetes", minTTL)
	return token.Value.Reveal(), err
}

func cacheOf(c *config.Config) *cache {
	t := onDisk(c).byID["kubernetes"]
	err := t.openCache()
	return testkit.Must(&t.cache, err)
}

// age makes the cached state as it will be after d.
func age(c *config.Config, d time.Duration) {
	stored := cacheOf(c)
	s := stored.State()
	for _, moment := range []*time.Time{&s.Token.IssuedAt, &s.Token.ExpiresAt, &s.LastAttempt, &s.NextAttempt, &s.Earliest} {
		*moment = moment.Add(-d)
	}
	stored.memo.Save(record{s.Token, s.Token.Value.Reveal(), s.Schedule})
}

func TestCacheIsPrivateAndMendsItself(t *testing.T) {
	w := testkit.NewWorld(t)
	c := w.Config()
	first := testkit.Must(get(t, c, 0))
	path := cacheOf(c).memo.Path
	for path, want := range map[string]os.FileMode{path: 0o600, filepath.Dir(path): 0o700} {
		if mode := testkit.Must(os.Stat(path)).Mode().Perm(); mode != want {
			t.Errorf("%s has mode %o", path, mode)
		}
	}
	whole := testkit.Read(path)
	for n, damaged := range []string{"", whole[:len(whole)/2], strings.Replace(whole, first[:20], strings.ToUpper(first[:20]), 1), "{}"} {
		testkit.Write(t, path, damaged)
		mended := testkit.Must(get(t, c, 0))
		if _, err := w.Verify("kubernetes", mended); err != nil || testkit.Must(get(t, c, 0)) != mended || w.Exchanges("kubernetes") != n+2 {
			t.Fatalf("damage %d: %d exchanges, %v", n, w.Exchanges("kubernetes"), err)
		}
	}
}

func TestNoOneElseGetsTheOldToken(t *testing.T) {
	w := testkit.NewWorld(t)
	seen := map[string]bool{testkit.Must(get(t, w.Config(), 0)): true}
	fresh := func(why string, c *config.Config) {
		token := testkit.Must(get(t, c, 0))
		if seen[token] {
			t.Errorf("%s got an old token", why)
		}
		seen[token] = true
	}
	for _, change := range []string{"AUDIENCE=argocd", "SCOPES=openid", "TOKEN=access", "REQUIRE_CLAIMS=name=tofu", "URL=other.example.com"} {
		fresh(change, w.Config("TARGET_KUBERNETES_"+change))
	}
	age(w.Config(), -time.Hour)
	fresh("a clock set back", w.Config())
	testkit.Write(t, w.TokenFile, w.Grant(devissuer.Account{Name: "other", Groups: testkit.Account.Groups}))
	fresh("another account", w.Config())
}

func TestRenewalAndOutage(t *testing.T) {
	w := testkit.NewWorld(t)
	c := w.Config()
	first := testkit.Must(get(t, c, 0))
	age(c, 5*time.Minute)
	if testkit.Must(get(t, c, 0)) != first {
		t.Fatal("renewed before half-life")
	}
	if _, err := get(t, c, time.Hour); !fault.Is(err, client.BadRequest) || w.Exchanges("kubernetes") != 1 {
		t.Fatalf("an impossible --min-ttl: %v", err)
	}
	second := testkit.Must(get(t, c, 12*time.Minute))
	if second == first {
		t.Fatal("--min-ttl did not renew")
	}

	var attempts atomic.Int32
	w.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		attempts.Add(1)
		w.Header().Set("Retry-After", "60")
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	age(c, 9*time.Minute)
	for range 5 {
		if testkit.Must(get(t, c, 0)) != second {
			t.Fatal("not the cached token")
		}
	}
	age(c, 5*time.Minute+35*time.Second)
	for range 5 {
		if _, err := get(t, c, 0); !fault.Is(err, client.IssuerUnavailable) {
			t.Fatalf("under the margin: %v", err)
		}
	}
	if attempts.Load() != 2 {
		t.Fatalf("%d attempts: callers do not share the failure", attempts.Load())
	}
	w.Intercept(nil)
	age(c, 2*time.Minute)
	if testkit.Must(get(t, c, 0)) == second {
		t.Fatal("served a dead token")
	}
}

func TestCallerWithAGoodTokenGivesUpOnTheLock(t *testing.T) {
	w := testkit.NewWorld(t)
	c := w.Config()
	first := testkit.Must(get(t, c, 0))
	age(c, 9*time.Minute)
	unlock, err := cacheOf(c).memo.Lock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	if testkit.Must(get(t, c, 0)) != first {
		t.Fatal("exchanged without the lock")
	}
}

func TestWorksWithoutAPlaceForTheCache(t *testing.T) {
	w := testkit.NewWorld(t)
	if _, err := get(t, w.Config("DIR=/dev/null/nowhere"), 0); err != nil {
		t.Fatal(err)
	}
}

func TestDoctorThatPassesClearsACachedFailure(t *testing.T) {
	w := testkit.NewWorld(t)
	w.Intercept(testkit.On(testkit.TokenPath, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	_, _ = get(t, w.Config(), 0)
	w.Intercept(nil)
	if _, err := get(t, w.Config(), 0); !fault.Is(err, client.IssuerUnavailable) {
		t.Fatalf("Retry-After was not honoured: %v", err)
	}
	if report, err := onDisk(w.Config()).Doctor(t.Context()); err != nil || !report.OK {
		t.Fatalf("got %+v, %v", report, err)
	}
	testkit.Must(get(t, w.Config(), 0))
}

// onFakeClock gives a cache whose source is fetch, and which starts with a token of this age.
func onFakeClock(t *testing.T, age time.Duration, fetch broker.Source) *cache {
	c := &cache{memo: files.Memo[record]{Path: t.TempDir() + "/cache/a"}, fetch: fetch}
	c.state.Token = exchange.Token{Value: exchange.NewSecret("old"), IssuedAt: time.Now().Add(-age), ExpiresAt: time.Now().Add(15*time.Minute - age)}
	return c
}

func TestEarlyRenewalGivesUpSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		token, err := renewal.Token(t.Context(), onFakeClock(t, 9*time.Minute, func(ctx context.Context) (exchange.Token, error) {
			<-ctx.Done()
			return exchange.Token{}, ctx.Err()
		}), 0)
		if err != nil || token.Value.Reveal() != "old" || time.Since(began) != 2*time.Second {
			t.Fatalf("after %s: %v", time.Since(began), err)
		}
	})
}

func TestFailuresOfAnyKindAreReported(t *testing.T) {
	for want, fetch := range map[client.Code]broker.Source{
		client.Internal: func(context.Context) (exchange.Token, error) { return exchange.Token{}, errors.New("plain") },
		client.IssuerUnavailable: func(context.Context) (exchange.Token, error) { // It arrives inside its margin.
			return exchange.Token{Value: exchange.NewSecret("late"), IssuedAt: time.Now().Add(-time.Hour), ExpiresAt: time.Now().Add(time.Second)}, nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := onFakeClock(t, time.Hour, fetch)
			_, err := renewal.Token(t.Context(), c, 0)
			if stored := (&cache{memo: c.memo}).State(); !fault.Is(err, want) || !fault.Is(stored.Err, want) {
				t.Errorf("got %v, and stored %v; want %s", err, stored.Err, want)
			}
		})
	}
}

func TestStoppedLockHolderIsNamed(t *testing.T) {
	c := cacheOf(testkit.NewWorld(t).Config())
	unlock, err := c.memo.Lock(t.Context())
	testkit.Check(t, err)
	defer unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err = renewal.Token(ctx, c, 0)
	testkit.WantIn(t, fmt.Sprint(err), c.memo.Path+".lock", "has been stopped")
}

func TestDoctorInALoopExchangesOnceASecond(t *testing.T) {
	c := testkit.NewWorld(t).Config("TARGET_KUBERNETES_STATIC_TOKEN_FILE=" + testkit.Write(t, t.TempDir()+"/token", "x"))
	synctest.Test(t, func(t *testing.T) {
		e := onDisk(c)
		began := time.Now()
		for range 5 {
			_, err := e.Doctor(t.Context())
			testkit.Check(t, err)
		}
		if time.Since(began) != 4*time.Second {
			t.Fatalf("five runs took %s", time.Since(began))
		}
	})
}
