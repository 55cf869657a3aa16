package keeper_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/keeper"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/hubtest/keepertest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const (
	day     = 24 * time.Hour
	name    = keepertest.Keeper
	account = keepertest.Account
)

var errDown = errors.New("down")

// A world is a Kanidm and a store in memory, so that tests can use the clock of testing/synctest.
type world struct {
	*devissuer.Issuer
	t     *testing.T
	given string
	log   testkit.Log

	isKanidmDown, isStoreDown, isStoreReadOnly atomic.Bool
	requests                                   atomic.Int64

	mu       sync.Mutex
	document []byte
	version  int
}

func newWorld(t *testing.T) *world {
	w := &world{Issuer: devissuer.New("https://idm.example.com"), t: t}
	w.given = w.AddKeeper(name, account)
	return w
}

func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	if w.requests.Add(1); w.isKanidmDown.Load() {
		return nil, errDown
	}
	reply := httptest.NewRecorder()
	w.ServeHTTP(reply, r)
	return reply.Result(), nil
}

func (w *world) Load(context.Context) ([]byte, string, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isStoreDown.Load() {
		return nil, "", errDown
	}
	return w.document, strconv.Itoa(w.version), nil
}

func (w *world) Save(_ context.Context, document, _ []byte, version string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isStoreReadOnly.Load() {
		return errDown
	} else if version != strconv.Itoa(w.version) {
		return state.ErrConflict
	}
	w.document, w.version = document, w.version+1
	return nil
}

func (w *world) settings() keeper.Settings {
	return keeper.Settings{Keeper: config.Keeper{Account: name, RotateEvery: day}, IssuerURL: w.URL, Transport: w}
}

func (w *world) newKeeper(saved *state.State) *keeper.Keeper {
	k := keeper.New(saved, slog.New(slog.NewTextHandler(&w.log, nil)), nil)
	k.Configure(w.settings())
	return k
}

func (w *world) adopt(token string) error {
	return w.newKeeper(state.New(w)).Adopt(w.t.Context(), exchange.NewSecret(token), nil)
}

// adopted returns a world whose state has the keeper's token.
func adopted(t *testing.T) *world {
	w := newWorld(t)
	testkit.Check(t, w.adopt(w.given))
	return w
}

// start runs a replica until the test ends, or until stop is called.
func (w *world) start(pollInterval time.Duration) (k *keeper.Keeper, stop func()) {
	saved := state.New(w)
	_ = saved.Refresh(w.t.Context())
	k = w.newKeeper(saved)
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	running.Go(func() { k.Run(ctx) })
	running.Go(func() {
		for { // This is how a hub follows its state.
			select {
			case <-ctx.Done():
				return
			case <-time.After(pollInterval):
				_ = saved.Refresh(ctx)
			}
		}
	})
	stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(stop)
	return k, stop
}

func (w *world) saved() state.Keeper {
	saved := state.New(w)
	testkit.Check(w.t, saved.Refresh(w.t.Context()))
	return saved.Current().Keeper
}

func (w *world) ids(account string) (ids []string) {
	for _, token := range w.Listed(account) {
		ids = append(ids, token.ID)
	}
	return ids
}

// wantOnlySaved checks that the keeper's account has the saved token and no other.
func (w *world) wantOnlySaved() {
	w.t.Helper()
	if ids := w.ids(name); len(ids) != 1 || ids[0] != w.saved().TokenID {
		w.t.Fatalf("Kanidm lists %v, and the state has %s", ids, w.saved().TokenID)
	}
}

func (w *world) token(k *keeper.Keeper) string {
	w.t.Helper()
	token, err := k.Token(w.t.Context(), account)
	testkit.Check(w.t, err)
	return token.Reveal()
}

func wantFault(t *testing.T, err error, code fault.Code, words ...string) {
	t.Helper()
	if !fault.Is(err, code) {
		t.Fatalf("got %v, want %s", err, code)
	}
	testkit.WantIn(t, fault.Line(fault.From(err)), words...)
}
