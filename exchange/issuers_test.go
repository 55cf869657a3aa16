package exchange_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// issuing is a generic issuer whose access and ID token have the given claims.
func issuing(t *testing.T, w *testkit.World, claims string) exchange.Config {
	server, ca := testkit.TLSServer(t, testkit.GenericIssuer(w.IssuerURL("argocd")+testkit.KeysPath, nil, func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(rw, `{"access_token":%[1]q,"id_token":%[1]q}`, w.Sign("argocd", payload("https://"+r.Host+"/realm", claims)))
	}))
	return exchange.Config{Kind: exchange.Generic, IssuerURL: server.URL + "/realm", ClientID: "tofu", Audience: "kubernetes", Transport: trusting(t, ca, w.CA)}
}

func TestWhomAGenericTokenMustBeFor(t *testing.T) {
	w := testkit.NewWorld(t)
	for _, c := range []struct {
		audience, resource string
		token              exchange.TokenKind
		claims             string
		accepted           bool
	}{
		{"api", "", exchange.IDToken, `"aud":"tofu"`, true},
		{"api", "", exchange.IDToken, `"aud":"other","azp":"tofu"`, false},
		{"api", "", exchange.AccessToken, `"aud":"tofu","azp":"tofu"`, false},
		{"", "", exchange.AccessToken, `"aud":"account","azp":"tofu"`, true},
		{"", "", exchange.AccessToken, `"aud":null,"client_id":"tofu"`, true},
		{"", "", exchange.AccessToken, `"aud":"account","azp":"other"`, false},
		{"", "", exchange.AccessToken, `"aud":"account"`, false},
		{"", "https://api.example.com", exchange.AccessToken, `"aud":"account","azp":"tofu"`, false},
	} {
		config := issuing(t, w, c.claims)
		config.Audience, config.Resource, config.Token = c.audience, c.resource, c.token
		if _, err := trade(t, config, subjectToken); (err == nil) != c.accepted {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestRequiredClaimInsideAnother(t *testing.T) {
	config := issuing(t, testkit.NewWorld(t),
		`"realm_access":{"roles":["a"]},"kubernetes.io":{"pod":{"name":"a"}},"resource_access":{"my.api":{"roles":["a"]}},"x.y":"b","x":{"y":"a"}`)
	for name, holds := range map[string]bool{
		"realm_access.roles": true, "kubernetes.io.pod.name": true, "resource_access.my.api.roles": true,
		"realm_access": false, "realm_access.groups": false, "realm_access.roles.a": false, "x.y": false, ".": false,
	} {
		config.RequireClaims = map[string][]string{name: {"a"}}
		if _, err := trade(t, config, subjectToken); (err == nil) != holds {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSecretEchoedInAClaimGoesNoFurther(t *testing.T) {
	w := testkit.NewWorld(t)
	const clientSecret = "a secret & its / odd characters"
	signature := w.APIToken[strings.LastIndex(w.APIToken, ".")+1:]
	exchangeFor := func(claims string) (exchange.Token, error) {
		return testkit.Must(exchange.New(issuing(t, w, claims))).Exchange(t.Context(),
			exchange.Credentials{SubjectToken: exchange.NewSecret(w.APIToken), ClientSecret: exchange.NewSecret(clientSecret)})
	}
	for _, claims := range []string{fmt.Sprintf(`"act":{"from":["Bearer %s"]}`, w.APIToken), fmt.Sprintf(`"sub":%q`, clientSecret)} {
		_, err := exchangeFor(claims)
		_ = wantFailure(t, err, exchange.TokenInvalid, "in a claim")
	}
	token, err := exchangeFor(fmt.Sprintf(`"sub":%[1]q,"jti":%[1]q,"preferred_username":%[1]q,"groups":[%[1]q]`, signature))
	if shown := fmt.Sprint(token.Claims); err != nil || strings.Contains(shown, signature) {
		t.Errorf("got %s, error %v", shown, err)
	}
}

func TestExpiredSubjectJWTIsNamed(t *testing.T) {
	w := testkit.NewWorld(t)
	for _, c := range []struct {
		left, skew time.Duration
		words      string
	}{
		{-time.Hour, 0, "which expired at"},
		{5 * time.Minute, 10 * time.Minute, "turn on NTP"},
		{time.Hour, 0, "subject_token_type"},
	} {
		config := genericConfig(t, nil, func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Date", time.Now().Add(c.skew).UTC().Format(http.TimeFormat))
			testkit.Reply(400, `{"error":"invalid_request"}`)(rw, r)
		})
		_, err := trade(t, config, w.Sign("argocd", fmt.Appendf(nil, `{"exp":%d}`, time.Now().Add(c.left).Unix())))
		_ = wantFailure(t, err, exchange.CredentialRejected, c.words)
	}
}

func TestRefusedClientIsToldOfTheOtherMethod(t *testing.T) {
	config := genericConfig(t, []string{"client_secret_basic", "client_secret_post"}, testkit.Reply(401, `{"error":"invalid_client"}`))
	config.ClientID = "tofu"
	_, err := testkit.Must(exchange.New(config)).Exchange(t.Context(),
		exchange.Credentials{SubjectToken: exchange.NewSecret(subjectToken), ClientSecret: exchange.NewSecret("s3cret")})
	_ = wantFailure(t, err, exchange.AccessDenied, "client_auth: basic")
}
