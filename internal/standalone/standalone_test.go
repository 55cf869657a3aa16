package standalone

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func get(t *testing.T, c *config.Config, minTTL time.Duration) (string, error) {
	token, err := New(c).Token(t.Context(), "kubernetes", minTTL)
	return token.Token, err
}

func cacheOf(c *config.Config) cache {
	return openCache(c, c.Targets[0], testkit.Must(testkit.Must(source.NewSource(c.Targets[0], nil)).Secrets()))
}

// age makes the cached entry as it will be after d.
func age(c *config.Config, d time.Duration) {
	e := cacheOf(c).read()
	for _, moment := range []*time.Time{&e.IssuedAt, &e.ExpiresAt, &e.WrittenAt, &e.NextAttempt} {
		*moment = moment.Add(-d)
	}
	cacheOf(c).write(e)
}

func TestCacheIsPrivateAndMendsItself(t *testing.T) {
	w := testkit.NewWorld(t)
	c := w.Config()
	first := testkit.Must(get(t, c, 0))
	path := cacheOf(c).path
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

func TestCallerWithAGoodTokenDoesNotQueue(t *testing.T) {
	w := testkit.NewWorld(t)
	c := w.Config()
	first := testkit.Must(get(t, c, 0))
	age(c, 9*time.Minute)
	unlock, err := cacheOf(c).lock(t.Context(), 0)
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

func FuzzCacheFile(f *testing.F) {
	c := cache{key: []byte("key")}
	other := cache{key: []byte("other")}
	f.Add(append(other.mac([]byte(`{"Token":"x"}`)), "\n"+`{"Token":"x"}`...))
	f.Add([]byte("\n"))
	f.Fuzz(func(t *testing.T, file []byte) {
		if e := c.decode(file); *e != (entry{}) {
			t.Fatalf("believed %q", file)
		}
	})
}
