// Package keepertest races two replicas through rotations of the keeper's token, with a fault at each step in turn.
// The unit tests run it on stand-ins, and the end-to-end tests on a real Kanidm and a real API server.
package keepertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/hub/keeper"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// The accounts that a World's Kanidm must have. The keeper manages both.
const (
	Keeper  = "tokenbroker"
	Account = "tofu-k8s"
)

// A World is a Kanidm and an empty store.
type World struct {
	Origin    string
	Transport http.RoundTripper
	Store     state.Store
	// Listed returns the IDs of an account's API tokens, as Kanidm's administrator sees them.
	Listed func(account string) []string
}

// A fault strikes one replica at one step. A step is one call to Kanidm or to the store.
type fault struct {
	// takesEffect means that the server does what it was asked, and only the reply is lost.
	takesEffect bool
	// lasts means that the same server fails until the replica's Tend returns. Otherwise it fails once.
	lasts bool
	// kills means that the replica does nothing more, and a new one takes its place.
	kills bool
	// stalls means that the replica waits before the step until the other has done all of its work.
	stalls bool
}

var faults = []fault{
	{}, {takesEffect: true}, {lasts: true}, {takesEffect: true, lasts: true},
	{kills: true}, {takesEffect: true, kills: true}, {stalls: true},
}

var errInjected = errors.New("the test broke this call")

// A replica is a Keeper whose steps wait for the race's permission.
type replica struct {
	*keeper.Keeper
	world World
	state *state.State
	// While isRacing, the replica reports on paused before each step, and waits for resume.
	isRacing       bool
	paused, resume chan struct{}
	sending        sync.Mutex

	fault          fault
	faultAt, steps int
	failing        string
	isDead         bool
}

func (w World) newReplica() *replica {
	r := &replica{world: w}
	r.state = state.New(r)
	r.Keeper = keeper.New(r.state, slog.New(slog.DiscardHandler), nil)
	r.setDue(false)
	return r
}

// setDue stands in for the clock, which a real Kanidm does not let a test move.
func (r *replica) setDue(isDue bool) {
	settings := keeper.Settings{Keeper: config.Keeper{Account: Keeper}, IssuerURL: r.world.Origin, Transport: r}
	if !isDue {
		settings.RotateEvery = 24 * time.Hour
	}
	r.Configure(settings)
}

func (r *replica) step(server string, do func() error) error {
	if !r.isRacing {
		return do()
	}
	if r.isDead {
		return errInjected
	}
	r.steps++
	r.paused <- struct{}{}
	<-r.resume
	if r.steps == r.faultAt && !r.fault.stalls {
		if r.isDead = r.fault.kills; r.fault.lasts {
			r.failing = server
		}
	} else if r.failing != server {
		return do()
	}
	if r.fault.takesEffect {
		_ = do()
	}
	return errInjected
}

func (r *replica) RoundTrip(request *http.Request) (reply *http.Response, err error) {
	// On a slow machine a paused request is sent again beside itself. The copy would be a step out of turn.
	if !r.sending.TryLock() {
		<-request.Context().Done()
		return nil, errInjected
	}
	defer r.sending.Unlock()
	err = r.step("Kanidm", func() (err error) {
		reply, err = r.world.Transport.RoundTrip(request) //nolint:bodyclose // It is returned, or closed below.
		return err
	})
	if err != nil && reply != nil {
		_ = reply.Body.Close()
		reply = nil
	}
	return reply, err
}

func (r *replica) Load(ctx context.Context) (document []byte, version string, err error) {
	err = r.step("store", func() (err error) {
		document, version, err = r.world.Store.Load(ctx)
		return err
	})
	return document, version, err
}

func (r *replica) Save(ctx context.Context, document, authorities []byte, version string) error {
	return r.step("store", func() error { return r.world.Store.Save(ctx, document, authorities, version) })
}

// serve is a caller's request. The account's token is destroyed afterwards, so each request needs the keeper's.
func (r *replica) serve(t *testing.T, what string) {
	if _, err := r.Token(t.Context(), Account); err != nil {
		t.Errorf("%s: a request failed: %v", what, err)
	}
	r.Close()
}

// rotate does one whole rotation: the new token, a pause, and the tidying.
func (r *replica) rotate(t *testing.T, what string) {
	defer close(r.paused)
	for _, isDue := range []bool{true, false, false} {
		r.setDue(isDue)
		r.isRacing = true
		_ = r.Tend(t.Context())
		r.isRacing, r.failing = false, ""
		if r.isDead {
			return
		}
		r.serve(t, what)
	}
}

// Race adopts the given token, and then tries each fault at each step. It returns the number of races.
// The seed decides whose turn it is at each step.
func (w World) Race(t *testing.T, given string, seed uint64) (races int) {
	others := w.Listed(Keeper)
	testkit.Check(t, w.newReplica().Adopt(t.Context(), exchange.NewSecret(given), nil))
	others = slices.DeleteFunc(others, func(id string) bool { return !slices.Contains(w.Listed(Keeper), id) })
	random := rand.New(rand.NewPCG(seed, 0))
	pair := []*replica{w.newReplica(), w.newReplica()}
	for _, f := range faults {
		// Rotations differ in length, so the search ends only well past the longest that was seen.
		for at, longest := 1, 1; at <= longest+1 && !t.Failed(); at++ {
			what := fmt.Sprintf("seed %d, %+v at step %d", seed, f, at)
			slices.Reverse(pair)
			pair[0].fault, pair[0].faultAt, pair[1].faultAt = f, at, 0
			w.interleave(t, what, pair, random)
			longest = max(longest, pair[0].steps, pair[1].steps)
			if pair[0].isDead {
				pair[0] = w.newReplica()
			}
			w.settle(t, what, pair, others)
			races++
		}
	}
	return races
}

// interleave lets both replicas rotate, one step at a time, and looks at the saved token after each.
func (w World) interleave(t *testing.T, what string, pair []*replica, random *rand.Rand) {
	var running []*replica
	for _, r := range pair {
		r.steps, r.paused, r.resume = 0, make(chan struct{}), make(chan struct{})
		go r.rotate(t, what)
		<-r.paused
		running = append(running, r)
	}
	for len(running) > 0 {
		i := random.IntN(len(running))
		if r := running[i]; r.fault.stalls && r.steps == r.faultAt {
			i = len(running) - 1
		}
		running[i].resume <- struct{}{}
		if _, more := <-running[i].paused; !more {
			running = slices.Delete(running, i, i+1)
		}
		if saved := w.saved(t); !slices.Contains(w.Listed(Keeper), saved) {
			t.Errorf("%s: Kanidm does not list the saved token", what)
		}
	}
}

// settle does one rotation with no fault, which must leave no stray token and all of those that are not the hub's.
func (w World) settle(t *testing.T, what string, pair []*replica, others []string) {
	for _, isDue := range []bool{true, false, false} {
		pair[0].setDue(isDue)
		if err := pair[0].Tend(t.Context()); err != nil {
			t.Errorf("%s: the next rotation failed: %v", what, err)
		}
	}
	pair[1].serve(t, what)
	got, want := w.Listed(Keeper), append([]string{w.saved(t)}, others...)
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("%s: the keeper has the tokens %v, want %v", what, got, want)
	}
	if left := w.Listed(Account); len(left) > 0 {
		t.Errorf("%s: the account still has the tokens %v", what, left)
	}
}

func (w World) saved(t *testing.T) string {
	saved := state.New(w.Store)
	testkit.Check(t, saved.Refresh(t.Context()))
	return saved.Current().Keeper.TokenID
}
