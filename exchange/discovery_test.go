package exchange_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const (
	openIDPath = "/realm/.well-known/openid-configuration"
	oauthPath  = "/.well-known/oauth-authorization-server/realm"
)

var (
	metadata    = testkit.Reply(200, `{"issuer":"https://sts.invalid/realm/","token_endpoint":"https://sts.invalid/token"}`)
	opaqueToken = testkit.Reply(200, `{"access_token":"opaque","expires_in":60}`)
)

// inMemory reaches handler under any host name, and no network.
func inMemory(handler http.Handler) exchange.Config {
	return exchange.Config{Kind: exchange.Generic, IssuerURL: "https://sts.invalid/realm", Audience: "api", Transport: handlerTransport{handler}}
}

func TestGenericFallsBackToOAuthMetadata(t *testing.T) {
	for name, openID := range map[string]http.Handler{
		"404":        http.NotFoundHandler(),
		"401":        testkit.Reply(401, ""),
		"403":        testkit.Reply(403, ""),
		"login page": testkit.Reply(200, "<html>"),
		"elsewhere":  http.RedirectHandler("https://login.invalid/", http.StatusFound),
	} {
		mux := http.NewServeMux()
		mux.Handle(openIDPath, openID)
		mux.Handle(oauthPath, metadata)
		mux.Handle("/token", opaqueToken)
		if _, err := trade(t, inMemory(mux), subjectToken); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestDiscoveryFollowsRedirectsWithinTheOriginOnly(t *testing.T) {
	for location, followed := range map[string]bool{
		"/moved": true, "https://STS.invalid:443/moved": true,
		"https://other.invalid/moved": false, "https://sts.invalid:8443/moved": false, "http://sts.invalid/moved": false,
		openIDPath: false,
	} {
		mux := http.NewServeMux()
		mux.Handle("/", http.RedirectHandler(location, http.StatusFound))
		mux.Handle("/moved", metadata)
		mux.Handle("/token", opaqueToken)
		_, err := trade(t, inMemory(mux), subjectToken)
		if !followed {
			_ = wantFailure(t, err, exchange.IssuerUnavailable, "redirect")
		} else if err != nil {
			t.Errorf("%s: %v", location, err)
		}
	}
}

func TestDiscoveryIsRepeatedAfterARefusalButNotAfterAnOutage(t *testing.T) {
	for status, want := range map[int]int32{400: 2, 503: 1} {
		var discoveries atomic.Int32
		mux := http.NewServeMux()
		mux.HandleFunc(openIDPath, func(w http.ResponseWriter, r *http.Request) {
			discoveries.Add(1)
			metadata(w, r)
		})
		mux.Handle("/token", testkit.Reply(status, `{"error":"invalid_target"}`))
		client := testkit.Must(exchange.New(inMemory(mux)))
		for range 2 {
			if _, err := client.Exchange(t.Context(), exchange.Credentials{SubjectToken: exchange.NewSecret(subjectToken)}); err == nil {
				t.Fatal("the exchange succeeded")
			}
		}
		if discoveries.Load() != want {
			t.Errorf("HTTP %d: %d discoveries for two attempts, want %d", status, discoveries.Load(), want)
		}
	}
}

func TestEncryptionKeysVerifyNothing(t *testing.T) {
	w := testkit.NewWorld(t)
	for use, accepted := range map[string]bool{"sig": true, "enc": false} {
		w.Intercept(func(rw http.ResponseWriter, r *http.Request, issuer http.Handler) {
			if !strings.HasSuffix(r.URL.Path, testkit.KeysPath) {
				issuer.ServeHTTP(rw, r)
				return
			}
			published := httptest.NewRecorder()
			issuer.ServeHTTP(published, r)
			var set map[string][]map[string]string
			if err := json.Unmarshal(published.Body.Bytes(), &set); err != nil {
				t.Error(err)
			}
			for _, key := range set["keys"] {
				key["use"] = use
			}
			_ = json.NewEncoder(rw).Encode(set)
		})
		if _, err := trade(t, configFor(t, w), w.APIToken); accepted {
			testkit.Check(t, err)
		} else {
			_ = wantFailure(t, err, exchange.TokenInvalid, "is not signed by this issuer")
		}
	}
}
