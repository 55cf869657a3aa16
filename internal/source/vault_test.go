package source

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// A vaultStory is a login between a stand-in issuer and a stand-in Vault, which record their calls.
// The tests in e2e/vault have the real one.
type vaultStory struct {
	*vaultLogin
	t *testing.T
	// secret is the account's name, a slash, and a version.
	secret    string
	issuerErr error

	mu     sync.Mutex
	calls  []string
	logins int
	// replies replace Vault's own, by the last part of the path.
	replies map[string]http.HandlerFunc
}

func newVaultStory(t *testing.T) *vaultStory {
	s := &vaultStory{t: t, secret: "alice/1", replies: map[string]http.HandlerFunc{}}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.vaultLogin = &vaultLogin{Source: storyIssuer{story: s}, vaultAPI: vaultAPI{
		Service: target.Service{URL: server.URL, VaultRole: "deploy"}, web: server.Client().Transport,
	}}
	return s
}

type storyIssuer struct {
	Source
	story *vaultStory
}

func (i storyIssuer) Fetch(_ context.Context, secrets exchange.Credentials) (exchange.Token, error) {
	i.story.record("exchange")
	encode := func(part string) string { return base64.RawURLEncoding.EncodeToString([]byte(part)) }
	jwt := encode(`{"alg":"ES256"}`) + "." + encode(`{"sub":"`+path.Dir(secrets.SubjectToken.Reveal())+`"}`) + ".c2ln"
	return exchange.Token{Value: exchange.NewSecret(jwt), IssuedAt: time.Now(), ExpiresAt: time.Now().Add(15 * time.Minute)}, i.story.issuerErr
}

func (s *vaultStory) record(call string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, call)
}

func (s *vaultStory) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call, token := path.Base(r.URL.Path), r.Header.Get("X-Vault-Token")
	s.record(strings.TrimSpace(call + " " + token))
	s.mu.Lock()
	reply := s.replies[call]
	if reply == nil && call == "login" {
		s.logins++
		token = fmt.Sprint("t", s.logins)
	}
	s.mu.Unlock()
	if reply == nil {
		reply = vaultGrants(token, 600)
	}
	reply(w, r)
}

func (s *vaultStory) answer(call string, reply http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replies[call] = reply
}

func vaultSays(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func vaultGrants(token string, seconds int) http.HandlerFunc {
	return vaultSays(http.StatusOK, fmt.Sprintf(`{"auth":{"client_token":%q,"lease_duration":%d}}`, token, seconds))
}

func (s *vaultStory) fetch(ctx context.Context) (exchange.Token, error) {
	return s.Fetch(ctx, exchange.Credentials{SubjectToken: exchange.NewSecret(s.secret)})
}

// want fetches, and checks the token or the error's code, and the calls that it took.
func (s *vaultStory) want(outcome string, calls ...string) {
	s.t.Helper()
	s.calls = nil
	token, err := s.fetch(s.t.Context())
	got := token.Value.Reveal()
	if failure, ok := errors.AsType[*exchange.Error](err); ok {
		got = string(failure.Code)
	}
	if got != outcome || !slices.Equal(s.calls, calls) {
		s.t.Fatalf("got %s (%v) by %q, want %s by %q", got, err, s.calls, outcome, calls)
	}
}

func (s *vaultStory) wantRevoked(calls ...string) {
	s.t.Helper()
	s.calls = nil
	err := s.Close(s.t.Context())
	if slices.Sort(s.calls); err != nil || !slices.Equal(s.calls, calls) {
		s.t.Fatalf("Close made %q (%v), want %q", s.calls, err, calls)
	}
}

func (s *vaultStory) age(d time.Duration) {
	current := s.leases[len(s.leases)-1]
	current.IssuedAt, current.ExpiresAt = current.IssuedAt.Add(-d), current.ExpiresAt.Add(-d)
}

func TestVaultTokenIsRenewedUntilItCannotBe(t *testing.T) {
	s := newVaultStory(t)
	s.want("t1", "exchange", "login")
	s.age(5 * time.Minute)
	s.want("t1", "renew-self t1")
	if left := s.leases[0].Remaining(); left < 6*time.Minute {
		t.Errorf("%s are left after a renewal", left)
	}
	s.answer("renew-self", vaultGrants("t1", 599))
	s.want("t2", "renew-self t1", "exchange", "login")
	s.answer("renew-self", vaultSays(http.StatusForbidden, `{"errors":["invalid token"]}`))
	s.want("t3", "renew-self t2", "exchange", "login")
	s.age(time.Hour)
	s.want("t4", "exchange", "login")
	s.wantRevoked("revoke-self t1", "revoke-self t2", "revoke-self t4")
}

func TestVaultsOutageCostsOneExchangeAndKeepsTheToken(t *testing.T) {
	s, sealed := newVaultStory(t), vaultSays(http.StatusServiceUnavailable, `{"errors":["Vault is sealed"]}`)
	s.answer("login", sealed)
	s.want("issuer_unavailable", "exchange", "login")
	s.want("issuer_unavailable", "login")
	// Whoever mends a refusal may change what the issuer puts in the JWT.
	s.answer("login", vaultSays(http.StatusBadRequest, `{"errors":["error validating claims"]}`))
	s.want("access_denied", "login")
	s.answer("login", nil)
	s.want("t1", "exchange", "login")

	s.answer("renew-self", sealed)
	s.want("issuer_unavailable", "renew-self t1")
	s.answer("renew-self", nil)
	s.want("t1", "renew-self t1")
	s.answer("renew-self", sealed)
	s.age(8 * time.Minute)
	s.want("t2", "renew-self t1", "exchange", "login")
}

func TestVaultTokenFollowsTheAccountAndNotTheSecret(t *testing.T) {
	s := newVaultStory(t)
	s.want("t1", "exchange", "login")
	s.secret, s.issuerErr = "alice/2", &exchange.Error{Code: exchange.IssuerUnavailable}
	s.want("t1", "exchange", "renew-self t1")
	s.issuerErr = &exchange.Error{Code: exchange.CredentialRejected}
	s.want("credential_rejected", "exchange")
	s.issuerErr = nil
	s.want("t1", "exchange", "renew-self t1")
	s.want("t1", "renew-self t1")
	s.secret = "bob/1"
	s.want("t2", "exchange", "login")
	s.wantRevoked("revoke-self t1", "revoke-self t2")
}

func TestVaultsOddRepliesAreNamedAndHoldNoSecret(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		vaultSays(http.StatusBadRequest, fmt.Sprintf(`{"errors":[%q]}`, body))(w, r)
	}
	for want, reply := range map[string]http.HandlerFunc{
		"a redirect":                 vaultSays(http.StatusTemporaryRedirect, ""),
		"it answers HTTP 502":        vaultSays(http.StatusBadGateway, "<html>"),
		"no JWT login at auth/jwt":   vaultSays(http.StatusNotFound, ""),
		"holds no Vault token":       vaultSays(http.StatusOK, "<html>"),
		"no Vault token with a life": vaultGrants("t", 0),
		"no Vault token with a":      vaultGrants("t\r\nHeader: x", 60),
		"refused the login":          echo,
	} {
		s := newVaultStory(t)
		s.answer("login", reply)
		if _, err := s.fetch(t.Context()); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "eyJ") || len(s.calls) != 2 {
			t.Errorf("got %v after %q, want %q", err, s.calls, want)
		}
	}
}
