// Package keycloak_test follows docs/keycloak.md on the real Keycloak, and sets up each of its refusals.
package keycloak_test

import (
	"errors"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
)

func TestMain(m *testing.M) { harness.Main(m) }

// secret has the characters that each way of sending it must escape.
const secret = "s3cret +&%=:/ of the client"

// moreClients join those of the shipped realm, each with one thing wrong.
const moreClients = `"clients": [
	{"clientId": "plain", "secret": "${TOFU_CLIENT_SECRET}", "serviceAccountsEnabled": true},
	{"clientId": "public", "publicClient": true, "attributes": {"standard.token.exchange.enabled": "true"}},
	{"clientId": "brief", "secret": "${TOFU_CLIENT_SECRET}", "serviceAccountsEnabled": true,
		"attributes": {"standard.token.exchange.enabled": "true", "access.token.lifespan": "1"}},`

// A realm is the running server, and a folder in which the guide has been followed.
type realm struct {
	harness.Site
	home string
}

// TestKeycloak shares one server, since it is slow to start.
func TestKeycloak(t *testing.T) {
	shipped := harness.ReadFile(t, harness.RepoPath("deploy", "trust", "keycloak", "infra-realm.json"))
	r := realm{
		Site: harness.StartKeycloak(t, strings.Replace(shipped, `"clients": [`, moreClients, 1), "TOFU_CLIENT_SECRET="+secret),
		home: harness.TempDir(t),
	}
	if !t.Run("the guide", r.followGuide) {
		return
	}
	t.Run("exchanges", r.testExchanges)
	t.Run("refusals", r.testRefusals)
	t.Run("an expired subject token", r.testExpiredSubjectToken)
}

func (r realm) followGuide(t *testing.T) {
	here := strings.NewReplacer("https://keycloak.example.com", r.URL)
	harness.WriteFile(t, r.home, "tofu.secret", secret+"\n")
	harness.WriteFile(t, r.home, "tokenbroker.yaml", here.Replace(harness.GuideBlocks(t, "keycloak.md", "yaml")[0]))
	shell := harness.Command{Path: "sh", Args: []string{"-ec"}, Dir: r.home, Env: []string{
		"CURL_CA_BUNDLE=" + r.CAFile, "TOKENBROKER_ISSUER_CA_FILE=" + r.CAFile, "TOKENBROKER_DIR=" + filepath.Join(r.home, "run"),
	}}
	var output string
	for _, step := range harness.GuideBlocks(t, "keycloak.md", "sh") {
		output = shell.With("PATH=" + filepath.Dir(harness.Tokenbroker(t)) + ":$PATH\n" + here.Replace(step)).Output(t)
	}
	harness.WantIn(t, output, "PASS  exchange", "service-account-tofu")
	harness.WantIn(t, claimsOf(output[strings.LastIndex(output, "\neyJ"):]), `"aud":"my-api"`)
}

func claimsOf(token string) string {
	_, payload, _ := jwt.Split(strings.TrimSpace(token))
	return string(payload)
}

// tokenbroker has the guide's settings, changed by variables that are written without their prefix.
func (r realm) tokenbroker(t *testing.T, changes ...string) harness.Command {
	command := harness.Command{
		Path: harness.Tokenbroker(t), Env: []string{"TOKENBROKER_ISSUER_CA_FILE=" + r.CAFile},
		Args: []string{"--config", filepath.Join(r.home, "tokenbroker.yaml"), "--dir", filepath.Join(harness.TempDir(t), "run")},
	}
	for _, change := range changes {
		command = command.WithEnv("TOKENBROKER_" + change)
	}
	return command
}

// logIn returns an access token of a client's own service account.
func (r realm) logIn(t *testing.T, client string) string {
	api := harness.API{URL: r.URL, CA: r.CA, Header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}}
	form := url.Values{"grant_type": {"client_credentials"}, "client_id": {client}, "client_secret": {secret}}
	return harness.Decode[struct {
		Token string `json:"access_token"`
	}](t, api.Call(t, http.MethodPost, "/realms/infra/protocol/openid-connect/token", form.Encode())).Token
}

// target starts the variables of the guide's one target.
const target = "TARGET_MY_API_"

func (r realm) testExchanges(t *testing.T) {
	for name, c := range map[string]struct {
		changes []string
		claim   string
	}{
		"client_auth basic": {[]string{"CLIENT_AUTH=basic"}, `"aud":"my-api"`},
		"client_auth post":  {[]string{"CLIENT_AUTH=post"}, `"aud":"my-api"`},
		"parameters":        {[]string{target + "PARAMETERS=connector_id=ci"}, `"aud":"my-api"`},
		"no audience":       {[]string{target + "AUDIENCE=none"}, `"azp":"tofu"`},
		// The ID token has no roles, so another claim is required of it.
		"an ID token": {[]string{target + "TOKEN=id", target + "SCOPES=openid", target + "REQUIRE_CLAIMS=azp=tofu"}, `"typ":"ID"`},
		"an ID token by its type": {
			[]string{target + "TOKEN=id", target + "REQUESTED_TOKEN_TYPE=id_token", target + "REQUIRE_CLAIMS=azp=tofu"}, `"typ":"ID"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			subject := "SUBJECT_TOKEN=" + r.logIn(t, "tofu")
			harness.WantIn(t, claimsOf(r.tokenbroker(t, append(c.changes, subject)...).With("token", "my-api").Output(t)), c.claim)
		})
	}
}

func (r realm) testRefusals(t *testing.T) {
	wrongSecret := "CLIENT_SECRET_FILE=" + harness.TempFile(t, "secret", "not-the-one")
	for name, c := range map[string]struct {
		change      string
		exit        int
		cause, cure string
	}{
		"a wrong secret":             {wrongSecret, 7, `does not accept client "tofu", or its secret`, "client_secret_file"},
		"an unknown client":          {"CLIENT_ID=nobody", 7, `does not accept client "nobody"`, "client_id"},
		"exchange not enabled":       {"CLIENT_ID=plain", 7, `client "plain" may not exchange`, "turn on Standard Token Exchange"},
		"a public client":            {"CLIENT_ID=public", 7, `client "public" is public`, "turn on Client authentication"},
		"an unknown audience":        {target + "AUDIENCE=nobody", 7, `knows no audience "nobody"`, "the ID of a client in the realm"},
		"an audience not granted":    {target + "AUDIENCE=plain", 7, `audience "plain" is not granted`, "an Audience mapper"},
		"the default scopes":         {target + "SCOPES=openid,groups", 7, `refused the scopes "openid groups"`, "scopes: none"},
		"another client's token":     {"CLIENT_ID=brief", 6, `not meant for client "brief"`, "an Audience mapper"},
		"not a token":                {"SUBJECT_TOKEN=password", 6, "refused the subject token", "subject_token_file"},
		"the subject typed as a JWT": {"SUBJECT_TOKEN_TYPE=jwt", 7, "only its own access tokens", "remove subject_token_type"},
		"a JWT requested":            {target + "REQUESTED_TOKEN_TYPE=jwt", 7, "does not issue", "remove requested_token_type"},
		"an ID token without openid": {target + "TOKEN=id", 8, "holds no ID token", "add openid"},
		"a missing role":             {target + "REQUIRE_CLAIMS=realm_access.roles=admin", 8, "it has deployer", "grant it"},
		"an unknown realm":           {"ISSUER_URL=" + r.URL + "/realms/nowhere", 5, "HTTP 404", "check issuer_url"},
	} {
		t.Run(name, func(t *testing.T) {
			r.tokenbroker(t, "SUBJECT_TOKEN="+r.logIn(t, "tofu"), c.change).With("token", "my-api").Run(t).WantExit(t, c.exit, c.cause, c.cure)
		})
	}
}

func (r realm) testExpiredSubjectToken(t *testing.T) {
	token := r.logIn(t, "brief")
	harness.Eventually(t, "the token to expire", func() error {
		// Keycloak counts in whole seconds, and accepts a token during its last one.
		_, expiry := jwt.Times(token)
		if time.Since(expiry) < 2*time.Second {
			return errors.New("it is still good")
		}
		return nil
	})
	tokenbroker := r.tokenbroker(t, "CLIENT_ID=brief", "SUBJECT_TOKEN="+token)
	tokenbroker.With("token", "my-api").Run(t).WantExit(t, 6, "which expired at")
	tokenbroker.With("doctor").Run(t).WantExit(t, 6, "FAIL  api-token", "expired at")
}
