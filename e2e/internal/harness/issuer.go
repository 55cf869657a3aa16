package harness

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A Site is where an issuer runs, real or not.
type Site struct {
	URL    string
	CA     []byte
	CAFile string
	// Domain ends the SPN of every account and group.
	Domain string
}

// Env holds the broker's settings for this issuer and an API token, which it saves in a file.
func (s Site) Env(t testing.TB, apiToken string) []string {
	t.Helper()
	return []string{
		"TOKENBROKER_ISSUER_URL=" + s.URL,
		"TOKENBROKER_ISSUER_CA_FILE=" + s.CAFile,
		"TOKENBROKER_SUBJECT_TOKEN_FILE=" + TempFile(t, "api-token", apiToken),
	}
}

// Authentication is an AuthenticationConfiguration that trusts one client, and
// puts "kanidm:" before the names of its users and groups.
func (s Site) Authentication(t testing.TB, client string) string {
	t.Helper()
	shipped := ReadFile(t, RepoPath("deploy", "trust", "kubernetes", "authentication.yaml"))
	return strings.NewReplacer(
		"url: https://idm.example.com/oauth2/openid/kubernetes",
		fmt.Sprintf("url: %s/oauth2/openid/%s\n      certificateAuthority: %q", s.URL, client, s.CA),
		"audiences: [kubernetes]", "audiences: ["+client+"]",
	).Replace(shipped)
}

// StartCluster starts a cluster with the shipped authentication settings and RBAC, for this issuer.
func (s Site) StartCluster(t testing.TB) *Cluster {
	t.Helper()
	c := StartCluster(t, ClusterOptions{Authentication: s.Authentication(t, "kubernetes")})
	rbac := ReadFile(t, RepoPath("deploy", "trust", "kubernetes", "rbac.yaml"))
	c.Apply(t, strings.ReplaceAll(rbac, "@idm.example.com", "@"+s.Domain))
	return c
}

// Writer is the account that the shipped RBAC lets write ConfigMaps.
var Writer = devissuer.Account{Name: "tofu-k8s", Groups: []string{"k8s_configmap_writers"}}

// An Issuer is the built-in stand-in for Kanidm.
type Issuer struct {
	*devissuer.Issuer
	Site Site
}

// StartIssuer starts an issuer with no accounts or clients.
func StartIssuer(t testing.TB) *Issuer {
	t.Helper()
	issuer, err := devissuer.Start()
	testkit.Check(t, err)
	t.Cleanup(issuer.Close)
	return &Issuer{issuer, Site{issuer.URL, issuer.CA, TempFile(t, "issuer-ca.pem", string(issuer.CA)), devissuer.Domain}}
}

// A Directory is what tests do to an issuer, real or not.
type Directory interface {
	AddAccount(devissuer.Account)
	RemoveAccount(name string)
	AddClient(devissuer.Client)
	RemoveClient(name string)
	NewAPIToken(account string, options devissuer.APITokenOptions) string
	Revoke(token string)
	Grant(account devissuer.Account, clients ...string) string
}

// OnEachIssuer runs a test on the stand-in, and on a real Kanidm if KANIDMD names one.
func OnEachIssuer(t *testing.T, test func(*testing.T, Site, Directory)) {
	t.Run("devissuer", func(t *testing.T) {
		issuer := StartIssuer(t)
		test(t, issuer.Site, issuer)
	})
	t.Run("kanidm", func(t *testing.T) {
		kanidm := StartKanidm(t, OptionalTool(t, "KANIDMD"))
		test(t, kanidm.Site, kanidm)
	})
}
