package harness

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// StartGateway stands in for a route of agentgateway: it exchanges each request's
// bearer, an API token, and passes the request on with the access token.
func StartGateway(t testing.TB, issuer Site, audience, upstreamURL, upstreamCAFile string) (gatewayURL, caFile string) {
	t.Helper()
	connections := transport.NewPool(transport.Route{CA: string(append([]byte(ReadFile(t, upstreamCAFile)), issuer.CA...))}, nil)
	exchanger, err := exchange.New(exchange.Config{
		IssuerURL: issuer.URL, Audience: audience, Scopes: []string{"openid", "groups"}, Token: exchange.AccessToken, Transport: connections,
	})
	testkit.Check(t, err)
	upstream, err := url.Parse(upstreamURL)
	testkit.Check(t, err)
	forward := httputil.NewSingleHostReverseProxy(upstream)
	forward.Transport, forward.ErrorLog = connections, log.New(io.Discard, "", 0)
	server, ca := testkit.TLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		bearer := exchange.NewSecret(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		token, err := exchanger.Exchange(r.Context(), exchange.Credentials{SubjectToken: bearer})
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnauthorized)
			return
		}
		r.Header.Set("Authorization", "Bearer "+token.Value.Reveal())
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(server.CloseClientConnections)
	return server.URL, TempFile(t, "gateway.pem", string(ca))
}

// StartClusterBehindGateway is Site.StartCluster for access tokens, which name
// the account by its UUID and have no groups. The account may write ConfigMaps.
func (s Site) StartClusterBehindGateway(t testing.TB, apiToken string) (c *Cluster, username string) {
	t.Helper()
	c = StartCluster(t, ClusterOptions{Authentication: strings.Replace(s.Authentication(t, "kubernetes"), "claim: preferred_username", "claim: sub", 1)})
	info, _ := jwt.ParseAPIToken(apiToken)
	username = "kanidm:" + info.AccountID
	c.Apply(t, strings.NewReplacer("kind: Group", "kind: User", "kanidm:k8s_configmap_writers@idm.example.com", username).Replace(
		ReadFile(t, RepoPath("deploy", "trust", "kubernetes", "rbac.yaml"))))
	return c, username
}
