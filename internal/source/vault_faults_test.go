package source

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// once answers the next such call, and leaves the later ones to Vault.
func (s *vaultStory) once(call string, reply http.HandlerFunc) {
	s.answer(call, func(w http.ResponseWriter, r *http.Request) {
		s.answer(call, nil)
		reply(w, r)
	})
}

var passingFaults = map[string]http.HandlerFunc{
	"429": vaultSays(429, ""), "503": vaultSays(503, `{"errors":["Vault is sealed"]}`), "a gateway's 404": vaultSays(404, "<html>"),
	"a dead connection": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	"a hang":            func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body); <-r.Context().Done() },
}

func TestOnePassingFaultNeitherLosesNorLeavesAVaultToken(t *testing.T) {
	for name, reply := range passingFaults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newVaultStory(t)
			s.want("t1", "exchange", "login")
			s.once("renew-self", reply)
			if token, err := s.fetch(t.Context()); !fault.IsOutage(err) && token.Value.Reveal() != "t1" {
				t.Fatalf("got %q, %v", token.Value.Reveal(), err)
			}
			s.want("t1", "renew-self t1")
			s.once("revoke-self", reply)
			s.wantRevoked("revoke-self t1", "revoke-self t1")
		})
	}
}

func TestAReplacedVaultTokenIsStillRenewed(t *testing.T) {
	s := newVaultStory(t)
	s.want("t1", "exchange", "login")
	s.age(8 * time.Minute)
	s.once("renew-self", vaultSays(http.StatusNotFound, ""))
	if token, err := s.fetch(t.Context()); err != nil || token.Value.Reveal() != "t2" || token.RenewWithin == 0 || token.RenewWithin > time.Minute {
		t.Fatalf("got %q, to be renewed within %s, %v", token.Value.Reveal(), token.RenewWithin, err)
	}
	s.want("t2", "renew-self t1", "renew-self t2")
}

func TestALongVaultLeaseIsShortenedOrRefused(t *testing.T) {
	const month = 768 * 3600
	s := newVaultStory(t)
	s.answer("login", vaultGrants("t1", month))
	s.once("renew-self", vaultSays(http.StatusServiceUnavailable, ""))
	s.want("issuer_unavailable", "exchange", "login", "renew-self t1")
	s.answer("renew-self", func(w http.ResponseWriter, r *http.Request) {
		var asked struct{ Increment int }
		_ = json.NewDecoder(r.Body).Decode(&asked)
		vaultGrants("t1", cmp.Or(asked.Increment, month))(w, r)
	})
	for range 2 {
		if token, err := s.fetch(t.Context()); err != nil || token.Lifetime() != time.Hour {
			t.Fatalf("got a token for %s, %v", token.Lifetime(), err)
		}
	}

	s = newVaultStory(t)
	s.answer("login", vaultGrants("batch", month))
	s.answer("renew-self", vaultSays(http.StatusBadRequest, `{"errors":["batch tokens cannot be renewed"]}`))
	s.want("access_denied", "exchange", "login", "renew-self batch")
}

func TestOpenBaosWordForADeadTokenIsNoFailure(t *testing.T) {
	for policy, wantsFailure := range map[string]bool{"default": false, "narrow": true} {
		s := newVaultStory(t)
		s.answer("login", vaultSays(http.StatusOK, `{"auth":{"client_token":"t1","lease_duration":600,"policies":["`+policy+`"]}}`))
		s.want("t1", "exchange", "login")
		s.answer("revoke-self", vaultSays(http.StatusForbidden, `{"errors":["permission denied"]}`))
		if err := s.Close(t.Context()); (err != nil) != wantsFailure {
			t.Errorf("with the policy %s: %v", policy, err)
		}
	}
}

func TestAFailedRevocationDoesNotPromiseARetry(t *testing.T) {
	s := newVaultStory(t)
	s.want("t1", "exchange", "login")
	s.answer("revoke-self", passingFaults["503"])
	if failure := fault.From(s.Close(t.Context())); !strings.Contains(failure.Message, "stays valid") || strings.Contains(failure.Hint, "retrying") {
		t.Errorf("got %+v", failure)
	}
}

func TestEachCallToVaultNamesTheNamespace(t *testing.T) {
	s := newVaultStory(t)
	s.VaultNamespace = "team/a"
	for _, call := range []string{"login", "renew-self", "revoke-self"} {
		s.answer(call, func(w http.ResponseWriter, r *http.Request) {
			if got := r.Header.Get("X-Vault-Namespace"); got != "team/a" {
				t.Errorf("%s is in namespace %q", call, got)
			}
			vaultGrants("t1", 600)(w, r)
		})
	}
	s.want("t1", "exchange", "login")
	s.want("t1", "renew-self t1")
	s.wantRevoked("revoke-self t1")
}

func TestALoginThatComesTooLateIsRevoked(t *testing.T) {
	for _, overtaker := range []string{"a second login", "the broker's end"} {
		s, answered := newVaultStory(t), make(chan struct{})
		ctx, end := context.WithCancel(t.Context())
		s.once("login", func(w http.ResponseWriter, r *http.Request) {
			if overtaker == "the broker's end" {
				end()
			}
			<-answered
			vaultGrants("late", 600)(w, r)
		})
		token, err := s.fetch(ctx)
		if (token.Value.Reveal() == "t1") != (overtaker == "a second login") {
			t.Errorf("overtaken by %s, it got %q, %v", overtaker, token.Value.Reveal(), err)
		}
		close(answered)
		if err := s.Close(t.Context()); err != nil || !slices.Contains(s.calls, "revoke-self late") {
			t.Errorf("overtaken by %s, it made the calls %q, %v", overtaker, s.calls, err)
		}
		end()
	}
}
