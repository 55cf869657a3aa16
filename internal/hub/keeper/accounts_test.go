package keeper_test

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const managers = name + "_managers"

func TestABusyAccountGets25ReadOnlyTokensADay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		k, stop := w.start(time.Hour)
		for range 24 * 60 {
			var callers sync.WaitGroup
			for range 2 {
				callers.Go(func() { w.token(k) })
			}
			callers.Wait()
			time.Sleep(time.Minute)
		}
		made := w.Made(account)
		if len(made) != 25 || made[0].Purpose != "readonly" || *made[0].Expiry-made[0].IssuedAt != 3600 {
			t.Errorf("%d tokens, and the first is %s until %d", len(made), made[0].Purpose, *made[0].Expiry)
		}
		if stop(); len(w.Listed(account)) > 0 {
			t.Errorf("a hub that stopped left %v", w.ids(account))
		}
	})
}

func TestOnlyTheHubsOwnExpiredTokensAreSwept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		foreign := w.NewAPIToken(account, devissuer.APITokenOptions{Label: "tokenbroker", Expiry: time.Now()})
		w.token(w.newKeeper(state.New(w))) // This replica is killed.
		time.Sleep(50 * time.Minute)
		inUse := w.token(w.newKeeper(state.New(w)))
		time.Sleep(20 * time.Minute)
		k := w.newKeeper(state.New(w))
		w.token(k)
		k.Close()
		if left := w.Listed(account); len(left) != 2 || left[0].Token != foreign || left[1].Token != inUse {
			t.Errorf("the account has %v", w.ids(account))
		}
	})
}

func TestADestroyedTokenIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		k, _ := w.start(time.Hour)
		first := w.token(k)
		w.Revoke(first)
		if time.Sleep(6 * time.Minute); w.token(k) == first {
			t.Error("the destroyed token is still given out")
		}
	})
}

func TestAnAccountThatCannotBeServed(t *testing.T) {
	for hint, c := range map[string]struct {
		account devissuer.Account
		code    fault.Code
		// made is the most tokens that a day of asking may add.
		made int
	}{
		"kanidm service-account create tofu-k8s tofu-k8s " + managers: {code: fault.AccessDenied},
		"kanidm service-account update tofu-k8s --entry-managed-by " + managers: {
			devissuer.Account{Name: account, ManagedBy: "idm_admin"}, fault.AccessDenied, 0,
		},
		"kanidm service-account validity show tofu-k8s": {
			devissuer.Account{Name: account, ManagedBy: managers, Expired: true}, fault.CredentialRejected, 25,
		},
		"account tofu-k8s can administer Kanidm": {
			devissuer.Account{Name: account, ManagedBy: managers, Groups: []string{"idm_admins"}}, fault.AccessDenied, 25,
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := adopted(t)
			w.RemoveAccount(account)
			w.AddAccount(c.account)
			k, _ := w.start(time.Hour)
			for range 24 * 30 {
				token, err := k.Token(t.Context(), account)
				if wantFault(t, err, c.code, hint); token.Reveal() != "" {
					t.Fatal("a token came with the error")
				}
				time.Sleep(2 * time.Minute)
			}
			if made := len(w.Made(account)); made > c.made {
				t.Errorf("%s: %d tokens were made", hint, made)
			}
			w.AddAccount(devissuer.Account{Name: account, ManagedBy: managers})
			time.Sleep(time.Hour)
			w.token(k)
		})
	}
}

func TestAnAccountThatBecomesAnAdministratorLosesItsTokenAtOnce(t *testing.T) {
	w := adopted(t)
	k := w.newKeeper(state.New(w))
	w.token(k)
	w.AddAccount(devissuer.Account{Name: account, ManagedBy: managers, Groups: []string{"idm_people_admins"}})
	_, err := k.Token(t.Context(), account)
	if wantFault(t, err, fault.AccessDenied, "idm_high_privilege"); len(w.Listed(account)) > 0 {
		t.Errorf("the administrator has %v", w.ids(account))
	}
}

func TestAReplyThatHidesTheGroupsIsNoProof(t *testing.T) {
	w := adopted(t)
	w.Intercept(testkit.On("/v1/self", testkit.Reply(200, `{"youare": {"attrs": {}}}`)))
	_, err := w.newKeeper(state.New(w)).Token(t.Context(), account)
	wantFault(t, err, fault.AccessDenied)
}

func TestKanidmsClockMayBeFarOff(t *testing.T) {
	for _, offset := range []time.Duration{-2 * time.Hour, 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			w := adopted(t)
			w.SetClockOffset(offset)
			first, _ := w.start(time.Hour)
			second, _ := w.start(time.Hour)
			for range 20 {
				w.token(first)
				w.token(second)
				time.Sleep(10 * time.Minute)
			}
			if made := len(w.Made(account)); made != 8 {
				t.Errorf("at %s, two replicas made %d tokens in 200 minutes", offset, made)
			}
		})
	}
}

func TestAFewLostRepliesCostSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		k := w.newKeeper(state.New(w))
		w.Intercept(loseMintReplies)
		for range 10 {
			_, err := k.Token(t.Context(), account)
			wantFault(t, err, fault.IssuerUnavailable)
		}
		if made := len(w.Made(account)); made != 6 {
			t.Errorf("%d tokens were made", made)
		}
		w.Intercept(nil)
		time.Sleep(20 * time.Second)
		w.token(k)
	})
}

func loseMintReplies(reply http.ResponseWriter, r *http.Request, issuer http.Handler) {
	if r.Method == http.MethodPost {
		reply.WriteHeader(http.StatusBadGateway)
		reply = httptest.NewRecorder()
	}
	issuer.ServeHTTP(reply, r)
}

func TestAnAccountsTokenServesOnWhileTheKeepersIsOutOfReach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := adopted(t)
		time.Sleep(day)
		cutOff := w.newKeeper(state.New(w))
		first := w.token(cutOff)
		// Another replica rotates the keeper's token and destroys the old one, and this one cannot read the new.
		other := w.newKeeper(state.New(w))
		for range 3 {
			testkit.Check(t, other.Tend(t.Context()))
		}
		w.wantOnlySaved()
		w.isStoreDown.Store(true)
		time.Sleep(50 * time.Minute)
		if before := w.requests.Load(); w.token(cutOff) != first || w.requests.Load()-before != 1 {
			t.Errorf("the token changed, or took %d requests", w.requests.Load()-before)
		}
	})
}
