// Package hub_test runs the real hub against clients and servers that are not ours.
package hub_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/zitadel/oidc/v3/pkg/client/tokenexchange"
	"github.com/zitadel/oidc/v3/pkg/oidc"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

type tokenReply struct {
	AccessToken     string `json:"access_token"`
	TokenType       string `json:"token_type"`
	IssuedTokenType string `json:"issued_token_type"`
	ExpiresIn       int    `json:"expires_in"`
}

// post sends a form to the hub's token endpoint.
func post(t *testing.T, site *hubtest.Site, form string, header http.Header) harness.Reply {
	t.Helper()
	header.Set("Content-Type", "application/x-www-form-urlencoded")
	reply, err := harness.API{URL: site.URL, CA: []byte(harness.ReadFile(t, site.CAFile)), Header: header}.Do(http.MethodPost, "/token", form)
	testkit.Check(t, err)
	return reply
}

// Each client's token goes to a real API server, which says what groups it has.
func TestOtherClientsGetATokenWithGroups(t *testing.T) {
	harness.OnEachIssuer(t, func(t *testing.T, issuer harness.Site, directory harness.Directory) {
		site := hubtest.NewSite(t, harness.FreeAddr(t))
		site.Edit(site.Kanidm.URL, issuer.URL)
		site.Write("ca.pem", string(issuer.CA))
		site.Write("api-token", directory.Grant(harness.Writer, "kubernetes"))
		cluster := issuer.StartCluster(t)
		harness.StartHub(t, site)
		wantGroups := func(t *testing.T, token string) {
			t.Helper()
			cluster.AwaitTrust(t, token)
			user := harness.WhoAmI(t, harness.Kubectl(t, cluster.KubeconfigFor(t, token)))
			harness.WantIn(t, strings.Join(user.Groups, " "), "kanidm:k8s_configmap_writers@"+issuer.Domain)
		}

		t.Run("curl", func(t *testing.T) {
			output := harness.Command{Path: harness.Tool(t, "curl"), Args: []string{
				"--silent", "--show-error", "--fail-with-body", "--cacert", site.CAFile, site.URL + "/token",
				"-d", "grant_type=urn:ietf:params:oauth:grant-type:token-exchange",
				"-d", "subject_token_type=urn:ietf:params:oauth:token-type:jwt", "-d", "audience=kubernetes",
				"--data-urlencode", "subject_token@" + harness.TempFile(t, "token", site.PodToken("curl")+"\n"),
			}}.Output(t)
			wantGroups(t, harness.Decode[tokenReply](t, output).AccessToken)
		})

		t.Run("zitadel/oidc", func(t *testing.T) {
			exchanger, err := tokenexchange.NewTokenExchanger(t.Context(), site.URL, tokenexchange.WithHTTPClient(site.Client()))
			testkit.Check(t, err)
			exchange := func(target string) (*oidc.TokenExchangeResponse, error) {
				return tokenexchange.ExchangeToken(t.Context(), exchanger, site.PodToken("zitadel"), oidc.JWTTokenType, "", "", nil, []string{target}, nil, "")
			}
			reply, err := exchange("kubernetes")
			testkit.Check(t, err)
			wantGroups(t, reply.AccessToken)
			if _, err := exchange("argocd"); err == nil || !strings.Contains(err.Error(), "invalid_target") {
				t.Errorf("for a target that is not granted, got %v", err)
			}
		})

		// agentgateway types the subject access_token, may authenticate as a client,
		// needs the type Bearer and the type that it requested, and caches by expires_in.
		t.Run("shaped like agentgateway", func(t *testing.T) {
			const accessToken = string(oidc.AccessTokenType)
			form := hubtest.Form(site.PodToken("gateway"), "kubernetes")
			form.Set("subject_token_type", accessToken)
			form.Set("requested_token_type", accessToken)
			form.Set("scope", "openid groups")
			form.Set("resource", testkit.Must(site.Load()).Targets[0].URL)
			form.Set("client_id", "gateway")
			reply := post(t, site, form.Encode(), http.Header{"Accept": {"application/json"}, "Authorization": {"Basic Z2F0ZXdheTo="}})
			token := harness.Decode[tokenReply](t, reply.Body)
			if token.TokenType != "Bearer" || token.IssuedTokenType != accessToken || token.ExpiresIn < 60 || token.ExpiresIn > 900 {
				t.Fatalf("got %d: %s", reply.Status, reply.Body)
			}
			wantGroups(t, token.AccessToken)
		})
	})
}
