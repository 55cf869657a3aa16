package exchange_test

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func trusting(t *testing.T, cas ...[]byte) http.RoundTripper {
	connections := transport.NewPool(transport.Route{CA: string(slices.Concat(cas...))}, nil)
	t.Cleanup(connections.CloseIdleConnections)
	return connections
}

func configFor(t *testing.T, w *testkit.World) exchange.Config {
	return exchange.Config{IssuerURL: w.URL, Audience: "kubernetes", Scopes: []string{"openid", "groups"}, Transport: trusting(t, w.CA)}
}

func trade(t *testing.T, config exchange.Config, subjectToken string) (exchange.Token, error) {
	return testkit.Must(exchange.New(config)).Exchange(t.Context(), exchange.Credentials{SubjectToken: exchange.NewSecret(subjectToken)})
}

func wantFailure(t *testing.T, err error, code fault.Code, words string) *exchange.Error {
	t.Helper()
	failure, ok := errors.AsType[*exchange.Error](err)
	if !ok || failure.Code != code || !strings.Contains(failure.Message+" "+failure.Hint, words) || failure.Hint == "" {
		t.Fatalf("got %#v, want %s with %q and a hint", err, code, words)
	}
	return failure
}

// payload is a good ID token's claims, with JSON members that override them.
func payload(issuer, overrides string) []byte {
	claims := map[string]json.RawMessage{}
	now := time.Now().Unix()
	_ = json.Unmarshal(fmt.Appendf(nil, `{"iss":%q,"aud":"kubernetes","sub":"x","iat":%d,"exp":%d}`, issuer, now, now+900), &claims)
	if err := json.Unmarshal([]byte("{"+overrides+"}"), &claims); err != nil {
		panic(err)
	}
	for name, value := range claims {
		if string(value) == "null" {
			delete(claims, name)
		}
	}
	encoded, _ := json.Marshal(claims)
	return encoded
}

func replyWithIDToken(w *testkit.World, token string) {
	w.Intercept(testkit.On(testkit.TokenPath, testkit.Reply(200, fmt.Sprintf(`{"access_token":"a","expires_in":900,"id_token":%q}`, token))))
}

func TestFlawedTokensAreRefused(t *testing.T) {
	w := testkit.NewWorld(t)
	issuer, now := w.IssuerURL("kubernetes"), time.Now().Unix()
	signed := func(overrides string) string { return w.Sign("kubernetes", payload(issuer, overrides)) }
	encode := base64.RawURLEncoding.EncodeToString
	good := strings.Split(signed(""), ".")
	for name, c := range map[string]struct{ token, words string }{
		"another audience":     {signed(`"aud":"argocd"`), "another audience"},
		"no audience":          {signed(`"aud":null`), "another audience"},
		"another issuer":       {signed(`"iss":"https://other.example.com"`), "issued by a different provider"},
		"another client's key": {w.Sign("argocd", payload(issuer, "")), "signature"},
		"changed payload":      {good[0] + "." + encode(payload(issuer, `"sub":"admin"`)) + "." + good[2], "signature"},
		"alg none":             {encode([]byte(`{"alg":"none"}`)) + "." + good[1] + ".", `algorithm "none"`},
		"alg HS256":            {encode([]byte(`{"alg":"HS256"}`)) + "." + good[1] + "." + good[2], `algorithm "HS256"`},
		"opaque":               {"opaque", "not signed"},
		"expired":              {signed(fmt.Sprintf(`"iat":%d,"exp":%d`, now-1000, now-100)), "had expired"},
		"not yet valid":        {signed(fmt.Sprintf(`"nbf":%d`, now+600)), "not valid yet"},
		"no expiry":            {signed(`"exp":null`), "no known lifetime"},
		"line break":           {signed("") + "\nhost=evil", "control characters"},
		"too large":            {signed(`"pad":"` + strings.Repeat("x", 100<<10) + `"`), "120 KiB"},
		"missing":              {"", "add openid"},
	} {
		t.Run(name, func(t *testing.T) {
			replyWithIDToken(w, c.token)
			_, err := trade(t, configFor(t, w), w.APIToken)
			_ = wantFailure(t, err, exchange.TokenInvalid, c.words)
		})
	}
	replyWithIDToken(w, signed(""))
	if _, err := trade(t, configFor(t, w), w.APIToken); err != nil {
		t.Fatalf("the unflawed token: %v", err)
	}
}

func TestRedirectNeverCarriesTheAPIToken(t *testing.T) {
	w := testkit.NewWorld(t)
	var reached atomic.Int32
	elsewhere, ca := testkit.TLSServer(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	config := configFor(t, w)
	config.Transport = trusting(t, w.CA, ca)
	for _, status := range []int{301, 302, 303, 307, 308} {
		w.Intercept(testkit.On(testkit.TokenPath, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, elsewhere.URL, status) }))
		_, err := trade(t, config, w.APIToken)
		_ = wantFailure(t, err, exchange.IssuerUnavailable, "redirect")
	}
	for _, endpoint := range []string{elsewhere.URL, "http" + strings.TrimPrefix(w.URL, "https")} {
		w.Intercept(testkit.On(testkit.DiscoveryPath, testkit.Reply(200,
			fmt.Sprintf(`{"issuer":%q,"token_endpoint":%q,"jwks_uri":%q}`, w.IssuerURL("kubernetes"), endpoint, w.URL))))
		_, err := trade(t, config, w.APIToken)
		_ = wantFailure(t, err, exchange.TokenInvalid, "names an endpoint")
	}
	if reached.Load() != 0 {
		t.Fatal("another origin got a request")
	}
}

func TestIssuerTextIsNeverRepeatedRaw(t *testing.T) {
	w := testkit.NewWorld(t)
	signature := w.APIToken[strings.LastIndex(w.APIToken, ".")+1:]
	described := func(description string) http.HandlerFunc {
		quoted, _ := json.Marshal(description)
		return testkit.Reply(400, `{"error":"invalid_request","error_description":`+string(quoted)+`}`)
	}
	for name, handler := range map[string]http.HandlerFunc{
		"error page":  testkit.Echo,
		"description": described("bad token " + w.APIToken + "\x1b[2J\r\nPASS"),
		"cut":         described("bad token " + w.APIToken[20:len(w.APIToken)-3]),
		"encoded":     described(base64.StdEncoding.EncodeToString([]byte("x" + w.APIToken))),
		"error code":  testkit.Reply(400, `{"error":"`+w.APIToken+`"}`),
		"headers": func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set("X-KANIDM-OPID", w.APIToken)
			rw.Header().Set("Location", "https://x.invalid/%zz"+w.APIToken)
			rw.WriteHeader(http.StatusTemporaryRedirect)
		},
		"malformed reply": func(rw http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(rw).Hijack()
			_, _ = io.WriteString(conn, signature[:30]+"\r\n\r\n")
			_ = conn.Close()
		},
	} {
		w.Intercept(testkit.On(testkit.TokenPath, handler))
		_, err := trade(t, configFor(t, w), w.APIToken)
		failure, _ := errors.AsType[*exchange.Error](err)
		if shown := failure.Message + failure.Hint + failure.OperationID; strings.Contains(shown, signature[:20]) || strings.ContainsAny(shown, "\x1b\r\n") || len(shown) > 600 {
			t.Errorf("%s: %q", name, shown)
		}
	}
}

func TestLifetimeIsCountedOnTheLocalClock(t *testing.T) {
	for _, offset := range []time.Duration{0, 20 * time.Minute, -20 * time.Minute} {
		w := testkit.NewWorld(t)
		w.SetClockOffset(offset)
		before := time.Now()
		token, err := trade(t, configFor(t, w), w.APIToken)
		if err != nil {
			t.Fatalf("offset %s: %v", offset, err)
		}
		if life := token.Lifetime(); life > 899*time.Second || life < 890*time.Second || token.IssuedAt.Before(before) || token.IssuedAt.After(time.Now()) {
			t.Errorf("offset %s: issued %s, lasts %s", offset, token.IssuedAt, life)
		}
		if (token.ClockSkew - offset).Abs() > 10*time.Second {
			t.Errorf("offset %s is reported as %s", offset, token.ClockSkew)
		}
	}
}

func TestOnlyKanidmsOwn404MeansAnUnknownClient(t *testing.T) {
	w := testkit.NewWorld(t)
	w.Intercept(testkit.On(testkit.DiscoveryPath, http.NotFound))
	_, err := trade(t, configFor(t, w), w.APIToken)
	_ = wantFailure(t, err, exchange.IssuerUnavailable, "HTTP 404")
}

func TestUntrustedIssuerNamesTheSetting(t *testing.T) {
	w := testkit.NewWorld(t)
	config := configFor(t, w)
	config.Transport = trusting(t)
	_, err := trade(t, config, w.APIToken)
	_ = wantFailure(t, err, exchange.IssuerUnavailable, "issuer_ca_file")
}

func TestRetryAfterIsReadInBothForms(t *testing.T) {
	w := testkit.NewWorld(t)
	date := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for header, want := range map[string]time.Duration{
		"120": 2 * time.Minute, date.Add(time.Minute).Format(http.TimeFormat): time.Minute, "-5": 0, "soon": 0,
	} {
		w.Intercept(testkit.On(testkit.TokenPath, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", date.Format(http.TimeFormat))
			w.Header().Set("Retry-After", header)
			w.WriteHeader(http.StatusTooManyRequests)
		}))
		_, err := trade(t, configFor(t, w), w.APIToken)
		if got := wantFailure(t, err, exchange.IssuerUnavailable, "429").RetryAfter; got != want {
			t.Errorf("Retry-After %q: got %s, want %s", header, got, want)
		}
	}
}

func TestRequiredClaims(t *testing.T) {
	w := testkit.NewWorld(t)
	for claim, holds := range map[string]bool{
		`"admin"`: true, `["a","admin"]`: true, `"a,admin"`: true, `"a admin"`: true,
		`"administrator"`: false, `["not admin"]`: false, `[]`: false, `null`: false, `{"admin":true}`: false, `{ "x": 1, "admin" : 2}`: false,
	} {
		replyWithIDToken(w, w.Sign("kubernetes", payload(w.IssuerURL("kubernetes"), `"ok":true,"role":`+claim)))
		config := configFor(t, w)
		config.RequireClaims = map[string][]string{"role": {"admin"}, "ok": {"true"}}
		if _, err := trade(t, config, w.APIToken); holds && err != nil {
			t.Errorf("%s: %v", claim, err)
		} else if !holds && wantFailure(t, err, exchange.TokenInvalid, "update-claim-map kubernetes role GROUP admin").MissingClaim != "role" {
			t.Errorf("%s: the claim is not named", claim)
		}
	}
}

func TestHundredsOfGroupsAndHostileNames(t *testing.T) {
	w := testkit.NewWorld(t)
	account := devissuer.Account{Name: "evil\x1b[2J\n\u202e"}
	for i := range 800 {
		account.Groups = append(account.Groups, fmt.Sprintf("engineering_team_%03d", i))
	}
	token, err := trade(t, configFor(t, w), w.Grant(account, "kubernetes"))
	if err != nil || len(token.Claims.Groups) != 2*801 || token.Claims.Username != "evil?[2J ?" {
		t.Fatalf("%d groups, name %q, error %v", len(token.Claims.Groups), token.Claims.Username, err)
	}
}

func TestSecretsDoNotPrint(t *testing.T) {
	secret := exchange.NewSecret("hunter2")
	type nested struct {
		Exported   exchange.Token
		unexported exchange.Token
		pointer    *exchange.Secret
	}
	value := nested{exchange.Token{Value: secret}, exchange.Token{Value: secret}, &secret}
	var out strings.Builder
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d"} {
		fmt.Fprintf(&out, verb+verb+verb, secret, value, &value)
	}
	_ = json.NewEncoder(&out).Encode(value)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "a", secret, "b", value)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "a", secret, "b", value)
	if strings.Contains(out.String(), "hunter2") || strings.Contains(out.String(), "68756e746572") || secret.Reveal() != "hunter2" {
		t.Fatal(out.String())
	}
}

func TestNewRefusesUnsafeConfig(t *testing.T) {
	for _, config := range []exchange.Config{
		{IssuerURL: "http://idm.example.com", Audience: "a"},
		{IssuerURL: "https://user:pw@idm.example.com", Audience: "a"},
		{IssuerURL: "https://idm.example.com"},
		{IssuerURL: "https://idm.example.com", Kind: exchange.Generic},
		{IssuerURL: "https://idm.example.com", Audience: "a", Kind: "okta"},
		{IssuerURL: "https://idm.example.com", Audience: "a", Kind: exchange.Generic, Parameters: map[string]string{"Subject_Token": "x"}},
		{IssuerURL: "https://idm.example.com", Audience: "a", Kind: exchange.Generic, Parameters: map[string]string{"resource": "x"}},
		{IssuerURL: "https://idm.example.com", Audience: "a", Token: "refresh"},
	} {
		if _, err := exchange.New(config); err == nil {
			t.Errorf("accepted %+v", config)
		}
	}
}
