package keeper_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/hubtest/keepertest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const recovery = "kanidm service-account api-token generate tokenbroker adopt --readwrite | tokenbroker hub adopt"

func TestTwoReplicasWithAFaultAtEveryStep(t *testing.T) {
	for seed := range uint64(5) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			// One is a person's, and the other belongs to a hub with another state.
			w.NewAPIToken(name, devissuer.APITokenOptions{Label: "tokenbroker"})
			w.NewAPIToken(name, devissuer.APITokenOptions{Label: "tokenbroker OTHERHUB after none"})
			// A destroyed token works for five minutes, which would hide a mistake.
			w.SetGrace(0)
			world := keepertest.World{Origin: w.URL, Transport: w, Store: w, Listed: w.ids}
			if races := world.Race(t, w.given, seed); races < 70 || len(w.Listed(name)) != 3 {
				t.Errorf("%d races left %d tokens", races, len(w.Listed(name)))
			}
		})
	}
}

func TestAYearWithAWeeksOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		// Rare polls keep the test quick, and make each replica meet tokens that the other has destroyed.
		busy, _ := w.start(6 * time.Hour)
		other, _ := w.start(6 * time.Hour)
		for today := range 365 {
			w.isKanidmDown.Store(today >= 100 && today < 107)
			w.isStoreDown.Store(today >= 200 && today < 207)
			before := len(w.Made(account))
			for range 24 {
				if _, err := busy.Token(t.Context(), account); (err != nil) != w.isKanidmDown.Load() {
					t.Fatalf("day %d: %v", today, err)
				}
				time.Sleep(time.Hour)
			}
			if made, listed := len(w.Made(account))-before, len(w.Listed(account)); made > 25 || listed > 3 {
				t.Fatalf("day %d: the account got %d tokens, and has %d", today, made, listed)
			}
		}
		w.token(other)
		time.Sleep(2 * time.Hour)
		if made := len(w.Made(name)); made < 350 || made > 365 || time.Since(w.saved().Created) > day+10*time.Minute {
			t.Errorf("the keeper made %d tokens of its own, the last at %s", made, w.saved().Created)
		}
		if w.wantOnlySaved(); len(w.Listed(account)) > 0 {
			t.Errorf("the idle account still has %v", w.ids(account))
		}
	})
}

func TestAnIdleHubOnlyRotates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		w.start(time.Minute)
		w.start(time.Minute)
		time.Sleep(time.Hour)
		made, requests := len(w.Made(name)), w.requests.Load()
		time.Sleep(3 * day)
		// A rotation lists, mints and tries the new token. Each replica lists once more, and one of them destroys the old token.
		if len(w.Made(name))-made != 3 || w.requests.Load()-requests != 3*6 || len(w.Made(account)) > 0 {
			t.Errorf("%d tokens and %d requests", len(w.Made(name))-made, w.requests.Load()-requests)
		}
		w.wantOnlySaved()
		if token := w.Listed(name)[0]; token.Purpose != "readwrite" || *token.Expiry-token.IssuedAt != 30*24*60*60 {
			t.Errorf("the keeper's token is %s, until %d", token.Purpose, *token.Expiry)
		}
	})
}

func TestAnOutageThatOutlastsTheToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		k, _ := w.start(time.Hour)
		w.isKanidmDown.Store(true)
		time.Sleep(31 * day)
		w.isKanidmDown.Store(false)
		time.Sleep(11 * time.Minute)
		_, err := k.Token(t.Context(), account)
		wantFault(t, err, fault.CredentialRejected, recovery)
		err = k.Diagnose(t.Context())
		wantFault(t, err, fault.CredentialRejected, recovery)
		testkit.WantIn(t, w.log.String(), recovery)

		testkit.Check(t, w.adopt(w.NewAPIToken(name, devissuer.APITokenOptions{ReadWrite: true})))
		w.token(k)
		w.wantOnlySaved()
	})
}

func TestAStateThatCannotBeWrittenCostsOneToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		k, _ := w.start(time.Hour)
		w.isStoreReadOnly.Store(true)
		time.Sleep(3 * day)
		if w.token(k); len(w.Listed(name)) != 2 {
			t.Fatalf("the keeper has %v", w.ids(name))
		}
		err := k.Diagnose(t.Context())
		wantFault(t, err, fault.IssuerUnavailable, "has not been replaced for 72h")
		w.isStoreReadOnly.Store(false)
		time.Sleep(31 * time.Minute)
		w.wantOnlySaved()
	})
}

func TestTheOldTokenLastsUntilTheOthersHaveReadTheNewOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		old := w.saved().TokenID
		stale := state.New(w)
		testkit.Check(t, stale.Refresh(t.Context()))
		w.start(time.Hour)
		for time.Sleep(day - time.Minute); w.saved().TokenID == old; {
			time.Sleep(time.Second)
		}
		w.start(time.Hour) // A third replica sees the new token at once.
		time.Sleep(2 * state.PollInterval)
		w.isStoreDown.Store(true)
		time.Sleep(day)
		w.token(w.newKeeper(stale))
	})
}

func TestLostRepliesAddFewTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		w.Intercept(loseMintReplies)
		w.start(time.Hour)
		time.Sleep(day + 55*time.Minute)
		if listed := len(w.Listed(name)); listed < 2 || listed > 16 {
			t.Fatalf("the keeper has %d tokens", listed)
		}
		w.Intercept(nil)
		time.Sleep(2 * time.Hour)
		w.wantOnlySaved()
	})
}

func TestTheTokenGoesOnlyWhereItCameFrom(t *testing.T) {
	w := adopted(t)
	k, elsewhere := w.newKeeper(state.New(w)), w.settings()
	w.token(k) // The account's token must not go there either.
	elsewhere.IssuerURL = "https://elsewhere.example.com"
	k.Configure(elsewhere)
	before := w.requests.Load()
	_, err := k.Token(t.Context(), account)
	if wantFault(t, err, fault.CredentialRejected, "issuer_url", recovery); w.requests.Load() != before {
		t.Error("a request was sent")
	}
}

func TestAdoptLeavesOnlyItsOwnToken(t *testing.T) {
	w := newWorld(t)
	k := w.newKeeper(state.New(w))
	_, err := k.Token(t.Context(), account)
	wantFault(t, err, fault.CredentialRejected, recovery)
	w.Revoke(w.given)
	for _, isCompact := range []bool{false, true} {
		given := w.NewAPIToken(name, devissuer.APITokenOptions{ReadWrite: true, Compact: isCompact})
		testkit.Check(t, w.adopt(given))
		if w.wantOnlySaved(); strings.Contains(string(w.document), given) {
			t.Error("the given token was saved")
		}
		w.token(k)
	}
	testkit.Check(t, k.Diagnose(t.Context()))
	// It still works, being so young, but it is lost all the same.
	w.Revoke(w.saved().Token.Reveal())
	err = k.Diagnose(t.Context())
	wantFault(t, err, fault.CredentialRejected, "does not list it", recovery)
}

func TestAdoptRefuses(t *testing.T) {
	writable := devissuer.APITokenOptions{ReadWrite: true}
	for want, prepare := range map[string]func(*world) string{
		"not a read-write API token": func(*world) string { return "hello" },
		"not a read-write":           func(w *world) string { return w.NewAPIToken(name, devissuer.APITokenOptions{}) },
		"is destroyed":               func(w *world) string { w.Revoke(w.given); return w.given },
		"another account's":          func(w *world) string { return w.NewAPIToken(account, writable) },
		"HTTP 401":                   func(*world) string { return devissuer.New("").AddKeeper(name) },
		"does not manage itself":     func(w *world) string { w.AddAccount(devissuer.Account{Name: name}); return w.given },
		"down":                       func(w *world) string { w.isStoreReadOnly.Store(true); return w.given },
		"can administer Kanidm": func(w *world) string {
			w.AddAccount(devissuer.Account{Name: name, ManagedBy: name, Groups: []string{"idm_admins"}})
			return w.given
		},
	} {
		t.Run(want, func(t *testing.T) {
			w := newWorld(t)
			given := prepare(w)
			before := w.ids(name)
			err := w.adopt(given)
			if err == nil || w.document != nil || !slices.Equal(w.ids(name), before) {
				t.Fatalf("got %v, and the tokens went from %v to %v", err, before, w.ids(name))
			}
			testkit.WantIn(t, err.Error(), want)
		})
	}
}

func TestTheHubFinishesAnAdoptionThatBrokeOff(t *testing.T) {
	for _, status := range []int{http.StatusForbidden, http.StatusNotFound, http.StatusBadGateway} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			w.Intercept(testkit.On(w.ids(name)[0], testkit.Reply(status, "a gateway's page")))
			wantFault(t, w.adopt(w.given), fault.IssuerUnavailable, "is saved", "not destroyed yet")
			w.Intercept(nil)
			w.start(state.PollInterval)
			time.Sleep(21 * time.Minute)
			w.wantOnlySaved()
		})
	}
}

func TestAdoptWinsOverARotation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		replica := w.newKeeper(state.New(w))
		time.Sleep(day)
		w.Intercept(func(reply http.ResponseWriter, r *http.Request, issuer http.Handler) {
			if r.Method == http.MethodPost {
				w.Intercept(nil)
				testkit.Check(t, replica.Tend(t.Context()))
			}
			issuer.ServeHTTP(reply, r)
		})
		testkit.Check(t, w.adopt(w.NewAPIToken(name, devissuer.APITokenOptions{ReadWrite: true})))
		w.wantOnlySaved()
	})
}

func TestAReplicaWhoseClockIsMonthsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.SetClockOffset(90 * day)
		testkit.Check(t, w.adopt(w.given))
		k, _ := w.start(time.Hour)
		time.Sleep(3 * day)
		if w.token(k); len(w.Made(name)) > 6 {
			t.Errorf("%d tokens in three days", len(w.Made(name)))
		}
	})
}

func TestANewTokenThatDoesNotWorkIsNotSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		good := w.saved().TokenID
		w.Intercept(func(reply http.ResponseWriter, r *http.Request, issuer http.Handler) {
			if r.Method == http.MethodPost {
				r.Body = io.NopCloser(strings.NewReader(`{"label": "expired", "expiry": 1, "read_write": true}`))
			}
			issuer.ServeHTTP(reply, r)
		})
		time.Sleep(day)
		if err := w.newKeeper(state.New(w)).Tend(t.Context()); err == nil || w.saved().TokenID != good {
			t.Errorf("got %v, and the saved token went from %s to %s", err, good, w.saved().TokenID)
		}
	})
}
