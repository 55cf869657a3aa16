package kanidm_test

import (
	"encoding/base64"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func wantRefusal(t *testing.T, err error, code fault.Code, words string) {
	t.Helper()
	failure, ok := errors.AsType[*exchange.Error](err)
	if !ok || failure.Code != code || !strings.Contains(failure.Message, words) || failure.Hint == "" || failure.OperationID == "" {
		t.Errorf("got %#v, want %s with %q, a hint and an operation ID", err, code, words)
	}
}

func (s suite) testRefusedTokens(t *testing.T) {
	revoked := s.newToken(devissuer.APITokenOptions{Label: "revoked", Compact: true})
	s.Revoke(revoked)
	orphan := s.Grant(devissuer.Account{Name: "deleted", Groups: harness.Writer.Groups})
	s.RemoveAccount("deleted")
	for name, c := range map[string]struct{ token, words string }{
		"malformed":          {"not-a-token", "malformed"},
		"an ID token":        {s.token(t, exchange.Config{}, s.apiToken).Value.Reveal(), "not a service account's API token"},
		"expired":            {s.newToken(devissuer.APITokenOptions{Label: "old", Expiry: time.Now().Add(-time.Hour)}), `"old": it expired at`},
		"revoked":            {revoked, "revoked"},
		"of a gone account":  {orphan, "its account is not valid"},
		"of another server":  {harness.StartIssuer(t).Grant(harness.Writer), "another server issued it"},
		"with a changed end": {s.apiToken[:len(s.apiToken)-8] + "AAAAAAAA", "refused the API token"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := s.client(t, exchange.Config{}).Exchange(t.Context(), presenting(c.token))
			wantRefusal(t, err, exchange.CredentialRejected, c.words)
		})
	}
	t.Run("an ordinary token outlives revocation in its first minutes", func(t *testing.T) {
		young := s.newToken(devissuer.APITokenOptions{Label: "young"})
		s.Revoke(young)
		s.token(t, exchange.Config{}, young)
	})
}

func (s suite) testRefusedRequests(t *testing.T) {
	const idToken = "urn:ietf:params:oauth:token-type:id_token"
	s.AddClient(devissuer.ClientFor("closed", devissuer.Account{Groups: []string{"others"}}))
	for name, c := range map[string]struct {
		config exchange.Config
		words  string
	}{
		"no such client":       {exchange.Config{Audience: "nobody"}, `no OAuth2 client named "nobody"`},
		"no scope map":         {exchange.Config{Audience: "closed"}, "no scope map"},
		"one scope too many":   {exchange.Config{Scopes: []string{"openid", "email"}}, "no scope map"},
		"no scope":             {exchange.Config{Scopes: []string{}}, "without a scope"},
		"malformed scope":      {exchange.Config{Scopes: []string{"openid", "a!b"}}, "malformed scope"},
		"another subject type": {exchange.Config{SubjectTokenType: idToken}, "only access tokens"},
		"another wanted type":  {exchange.Config{RequestedTokenType: idToken}, "only access tokens"},
		"another resource":     {exchange.Config{Resource: "https://other.example.com"}, "audience or resource"},
		"relative resource":    {exchange.Config{Resource: "api"}, "malformed resource"},
		"resource with a #":    {exchange.Config{Resource: "https://kubernetes.example.com/#a"}, "malformed resource"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := s.client(t, c.config).Exchange(t.Context(), presenting(s.apiToken))
			wantRefusal(t, err, exchange.AccessDenied, c.words)
		})
	}
}

// A client that has discovered the endpoints hears of it from the token endpoint.
func (s suite) testDeletedClient(t *testing.T) {
	s.AddClient(devissuer.ClientFor("brief", harness.Writer))
	client := s.client(t, exchange.Config{Audience: "brief"})
	_, err := client.Exchange(t.Context(), presenting(s.apiToken))
	testkit.Check(t, err)
	s.RemoveClient("brief")
	_, err = client.Exchange(t.Context(), presenting(s.apiToken))
	wantRefusal(t, err, exchange.AccessDenied, `no OAuth2 client named "brief"`)
}

// testReplies covers the requests that tokenbroker takes care never to send.
func (s suite) testReplies(t *testing.T) {
	const accessToken, invalid = "urn:ietf:params:oauth:token-type:access_token", `{"error":"invalid_request"`
	for name, c := range map[string]struct {
		form          url.Values
		authorization string
		status        int
		body          string
	}{
		"granted":            {nil, "", 200, `"refresh_token":"`},
		"client secret":      {url.Values{"client_secret": {"x"}}, "", 400, invalid},
		"empty Basic secret": {nil, "Basic " + base64.StdEncoding.EncodeToString([]byte("kubernetes:")), 400, invalid},
		"actor token":        {url.Values{"actor_token": {s.apiToken}, "actor_token_type": {accessToken}}, "", 400, invalid},
		"another audience":   {url.Values{"audience": {"argocd"}}, "", 400, `{"error":"invalid_target"`},
		"no such client":     {url.Values{"client_id": {"nobody"}}, "", 401, ""},
	} {
		form := url.Values{
			"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "client_id": {"kubernetes"}, "audience": {"kubernetes"},
			"subject_token": {s.apiToken}, "subject_token_type": {accessToken}, "scope": {"openid"},
		}
		maps.Copy(form, c.form)
		api := harness.API{URL: s.URL, CA: s.CA, Header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}}
		if c.authorization != "" {
			api.Header.Set("Authorization", c.authorization)
		}
		reply, err := api.Do(http.MethodPost, "/oauth2/token", form.Encode())
		testkit.Check(t, err)
		if reply.Status != c.status || !strings.Contains(reply.Body, c.body) || c.body == "" && reply.Body != "" || reply.Header.Get("X-Kanidm-Version") == "" {
			t.Errorf("%s: got %+v", name, reply)
		}
	}
}

// No real server can be made to fail on demand, so this row runs on the stand-in alone.
func TestPassingFaultsAreOutages(t *testing.T) {
	issuer := harness.StartIssuer(t)
	s := suite{issuer.Site, issuer, issuer.Grant(harness.Writer, "kubernetes")}
	for _, code := range []string{"server_error", "temporarily_unavailable"} {
		issuer.Intercept(testkit.On(testkit.TokenPath, testkit.Reply(400, `{"error":"`+code+`"}`)))
		_, err := s.client(t, exchange.Config{}).Exchange(t.Context(), presenting(s.apiToken))
		if failure, ok := errors.AsType[*exchange.Error](err); !ok || failure.Code != exchange.IssuerUnavailable {
			t.Errorf("%s: got %#v", code, err)
		}
	}
}
