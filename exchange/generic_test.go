package exchange_test

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

const subjectToken = "projected-service-account-token"

func genericConfig(t *testing.T, authMethods []string, token http.HandlerFunc) exchange.Config {
	server, ca := testkit.TLSServer(t, testkit.GenericIssuer("", authMethods, token))
	return exchange.Config{Kind: exchange.Generic, IssuerURL: server.URL + "/realm/", Audience: "api", Transport: trusting(t, ca)}
}

func TestGenericSendsOnlyWhatIsSet(t *testing.T) {
	always := url.Values{
		"grant_type": {"urn:ietf:params:oauth:grant-type:token-exchange"}, "subject_token": {subjectToken},
		"subject_token_type": {"urn:ietf:params:oauth:token-type:access_token"}, "audience": {"api"},
	}
	for name, c := range map[string]struct {
		change      func(*exchange.Config)
		secret      string
		authMethods []string
		form        url.Values
		basic       string
	}{
		"nothing optional": {change: func(*exchange.Config) {}},
		"everything": {
			change: func(c *exchange.Config) {
				c.ClientID, c.Resource, c.Scopes = "broker", "https://api.example.com", []string{"a", "b"}
				c.SubjectTokenType, c.RequestedTokenType = "urn:x:jwt", "urn:x:access"
			},
			secret: "s3cret", authMethods: []string{"client_secret_post"},
			form: url.Values{
				"client_id": {"broker"}, "client_secret": {"s3cret"}, "resource": {"https://api.example.com"}, "scope": {"a b"},
				"subject_token_type": {"urn:x:jwt"}, "requested_token_type": {"urn:x:access"},
			},
		},
		"basic on request": {
			change: func(c *exchange.Config) { c.ClientID, c.ClientAuth = "broker", exchange.ClientAuthBasic },
			secret: "s3cret", authMethods: []string{"client_secret_basic", "client_secret_post"}, basic: "broker:s3cret",
		},
		"post on request": {
			change: func(c *exchange.Config) { c.ClientID, c.ClientAuth = "broker", exchange.ClientAuthPost },
			secret: "s3cret", form: url.Values{"client_id": {"broker"}, "client_secret": {"s3cret"}},
		},
		"parameters": {
			change: func(c *exchange.Config) { c.Parameters = map[string]string{"connector_id": "ci&scope=admin"} },
			form:   url.Values{"connector_id": {"ci&scope=admin"}},
		},
		"basic by default": {change: func(c *exchange.Config) { c.ClientID = "broker" }, secret: "s3cret", basic: "broker:s3cret"},
	} {
		t.Run(name, func(t *testing.T) {
			config := genericConfig(t, c.authMethods, func(w http.ResponseWriter, r *http.Request) {
				want := maps.Clone(always)
				maps.Copy(want, c.form)
				user, password, _ := r.BasicAuth()
				if !maps.EqualFunc(r.PostForm, want, slices.Equal) || strings.Trim(user+":"+password, ":") != c.basic {
					t.Errorf("sent %v as %q, want %v", r.PostForm, user, want)
				}
				_, _ = io.WriteString(w, `{"access_token":"opaque","expires_in":"600"}`)
			})
			c.change(&config)
			token, err := testkit.Must(exchange.New(config)).Exchange(t.Context(),
				exchange.Credentials{SubjectToken: exchange.NewSecret(subjectToken), ClientSecret: exchange.NewSecret(c.secret)})
			if err != nil || token.Value.Reveal() != "opaque" || token.Lifetime() != 599*time.Second {
				t.Fatalf("got a token for %s, error %v", token.Lifetime(), err)
			}
		})
	}
}

func TestGenericFailures(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		code   fault.Code
		words  string
	}{
		{200, `{"access_token":"opaque"}`, exchange.TokenInvalid, "no known lifetime"},
		{200, `{"access_token":"opaque","expires_in":0}`, exchange.TokenInvalid, "had expired"},
		{200, `{"access_token":"opaque","expires_in":60}`, exchange.TokenInvalid, "is opaque"},
		{200, `{"access_token":"eyJhbGciOiJub25lIn0.e30.","expires_in":60}`, exchange.TokenInvalid, "must be signed"},
		{200, `{"access_token":"eyJhbGciOiJFUzI1NiJ9.e30.c2ln","expires_in":60}`, exchange.TokenInvalid, "publishes no keys"},
		{200, `{}`, exchange.IssuerUnavailable, "not the expected JSON"},
		{400, `{"error":"invalid_grant","error_description":"Token is not active"}`, exchange.CredentialRejected, "Token is not active"},
		{400, `{"error":"invalid_target"}`, exchange.AccessDenied, "audience"},
		{400, `{"error":"unsupported_grant_type"}`, exchange.AccessDenied, "RFC 8693"},
		{401, `{"error":"invalid_client"}`, exchange.AccessDenied, "client_secret_file"},
		{401, `{"error":"unauthorized_client"}`, exchange.AccessDenied, "without a secret"},
		{400, `{"error":"unauthorized_client"}`, exchange.AccessDenied, "RFC 8693"},
		{400, `{"error":"invalid_scope"}`, exchange.AccessDenied, "scopes: none"},
		{400, `{"error":"invalid_request","error_description":"Requested connector does not exist."}`, exchange.AccessDenied, "connector_id"},
		{403, `{"error":"access_denied","error_description":"Client is not within the token audience"}`, exchange.CredentialRejected, "an Audience mapper"},
		{503, `{"error":"invalid_grant"}`, exchange.IssuerUnavailable, "503"},
	} {
		config := genericConfig(t, nil, testkit.Reply(c.status, c.body))
		config.RequireClaims = map[string][]string{"role": {"admin"}}
		_, err := trade(t, config, subjectToken)
		_ = wantFailure(t, err, c.code, c.words)
	}
}

func TestSubjectTokenIsNeverServedBack(t *testing.T) {
	_, err := trade(t, genericConfig(t, nil, testkit.Reply(200, `{"access_token":"`+subjectToken+`","expires_in":60}`)), subjectToken)
	_ = wantFailure(t, err, exchange.TokenInvalid, "the subject token itself")
}

func TestGenericJWTIsVerified(t *testing.T) {
	w := testkit.NewWorld(t)
	for audience, accepted := range map[string]bool{"api": true, "https://api.example.com": true, "other": false} {
		server, ca := testkit.TLSServer(t, testkit.GenericIssuer(w.IssuerURL("argocd")+testkit.KeysPath, nil, func(rw http.ResponseWriter, r *http.Request) {
			token := w.Sign("argocd", payload("https://"+r.Host+"/realm", fmt.Sprintf(`"aud":[%q]`, audience)))
			fmt.Fprintf(rw, `{"access_token":%q,"issued_token_type":"urn:ietf:params:oauth:token-type:id_token"}`, token)
		}))
		for _, kind := range []exchange.TokenKind{exchange.AccessToken, exchange.IDToken} {
			token, err := trade(t, exchange.Config{
				Kind: exchange.Generic, IssuerURL: server.URL + "/realm", Audience: "api", Resource: "https://api.example.com",
				Token: kind, Transport: trusting(t, ca, w.CA),
			}, subjectToken)
			if accepted != (err == nil && token.Claims.Subject == "x") {
				t.Errorf("audience %s, %s token: %v", audience, kind, err)
			}
		}
	}
}

// handlerTransport needs no network, so it also works on synctest's clock.
type handlerTransport struct{ http.Handler }

func (h handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}

func FuzzReply(f *testing.F) {
	f.Add(200, `{"access_token":"opaque","expires_in":60}`)
	f.Add(200, `{"access_token":"a\nb","expires_in":1e99}`)
	f.Add(200, `{"access_token":"eyJhbGciOiJub25lIn0.e30.","expires_in":-9223372036854775808}`)
	f.Add(400, `{"error":"invalid_grant","error_description":"\u001b `+subjectToken+`"}`)
	f.Fuzz(func(t *testing.T, status int, body string) {
		if status < 200 || status > 599 {
			status = 200
		}
		token, err := trade(t, exchange.Config{
			Kind: exchange.Generic, IssuerURL: "https://sts.invalid/realm", Audience: "api",
			Transport: handlerTransport{testkit.GenericIssuer("", nil, testkit.Reply(status, body))},
		}, subjectToken)
		if err == nil && (!text.IsToken(token.Value.Reveal()) || token.Lifetime() <= 0) {
			t.Fatalf("accepted %q for %s", token.Value.Reveal(), token.Lifetime())
		}
		if err != nil && (err.Error() != text.Printable(err.Error()) || strings.Contains(err.Error(), subjectToken)) {
			t.Fatalf("unsafe error %q", err)
		}
	})
}
