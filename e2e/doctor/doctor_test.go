// Package doctor_test sets up each fault that doctor tells apart.
package doctor_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A diagnosis is the exit code, and the first check that fails with words from its
// cause or cure. If none fails, it is the check of that name.
type diagnosis struct {
	exit         int
	check, words string
}

// want runs doctor on its own, and from a runner through the socket.
func (d diagnosis) want(t *testing.T, target string, env []string) {
	t.Helper()
	settings := "targets:\n" + target
	alone := harness.Command{Path: harness.Tokenbroker(t), Env: env, Args: []string{
		"--config", harness.TempFile(t, "tokenbroker.yaml", settings), "--dir", harness.TempDir(t),
	}}
	for _, command := range []harness.Command{alone, harness.StartBroker(t, settings, env...).Command(t)} {
		result := command.With("doctor", "--output=json").Run(t)
		checks := harness.Decode[client.Report](t, result.Stdout).Checks
		i := slices.IndexFunc(checks, func(c client.Check) bool { return c.Result == "fail" || d.exit == 0 && c.Name == d.check })
		decisive := checks[max(i, 0)]
		if result.ExitCode != d.exit || decisive.Name != d.check || !strings.Contains(decisive.Message+" "+decisive.Hint, d.words) || d.exit != 0 && decisive.Hint == "" {
			t.Errorf("exit code %d with %+v; want %+v", result.ExitCode, decisive, d)
		}
	}
}

func TestFaultsAtKanidm(t *testing.T) {
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		good := directory.Grant(harness.Writer, "kubernetes")
		directory.AddClient(devissuer.ClientFor("closed", devissuer.Account{Groups: []string{"others"}}))
		expired := directory.NewAPIToken("tofu-k8s", devissuer.APITokenOptions{Label: "old", Expiry: time.Now().Add(-time.Hour)})
		revoked := directory.NewAPIToken("tofu-k8s", devissuer.APITokenOptions{Label: "revoked", Compact: true})
		directory.Revoke(revoked)
		for name, c := range map[string]struct {
			target, apiToken string
			diagnosis
		}{
			"healthy":        {"", good, diagnosis{0, "service", "no url"}},
			"unknown client": {"audience: nobody", good, diagnosis{7, "discovery", `no OAuth2 client named "nobody"`}},
			"expired token":  {"", expired, diagnosis{6, "api-token", "expired at"}},
			"revoked token":  {"", revoked, diagnosis{6, "exchange", "revoked"}},
			"not a token":    {"", "password", diagnosis{6, "api-token", "does not hold a Kanidm API token"}},
			"no scope map":   {"audience: closed", good, diagnosis{7, "exchange", "update-scope-map closed GROUP openid groups"}},
			"access token":   {"token: access", good, diagnosis{8, "claims", "the access token has no groups"}},
			"missing claim":  {"require_claims: {role: admin}", good, diagnosis{8, "claims", "update-claim-map kubernetes role GROUP admin"}},
		} {
			t.Run(name, func(t *testing.T) { c.want(t, "  kubernetes: {"+c.target+"}", site.Env(t, c.apiToken)) })
		}
		t.Run("untrusted certificate", func(t *testing.T) {
			diagnosis{5, "issuer-connection", "issuer_ca_file"}.want(t, "  kubernetes:", append(site.Env(t, good), "TOKENBROKER_ISSUER_CA_FILE="))
		})
		t.Run("warnings", func(t *testing.T) {
			careless := directory.NewAPIToken("tofu-k8s", devissuer.APITokenOptions{Label: "careless", ReadWrite: true, Expiry: time.Now().Add(time.Hour)})
			broker := harness.StartBroker(t, "targets:\n  kubernetes:", site.Env(t, careless)...)
			harness.WantIn(t, broker.Command(t, "doctor").Output(t), `"careless" of account`, "expires within 14 days", "it has write access", "PASS  kanidm-version      1.")
		})
	})
}

func TestKanidmTooOld(t *testing.T) {
	tooOld := diagnosis{5, "kanidm-version", "too old to exchange tokens"}
	t.Run("devissuer", func(t *testing.T) {
		issuer := harness.StartIssuer(t)
		issuer.SetVersion("1.8.6")
		tooOld.want(t, "  kubernetes:", issuer.Site.Env(t, issuer.Grant(harness.Writer, "kubernetes")))
	})
	t.Run("kanidm", func(t *testing.T) {
		kanidm := harness.StartKanidm(t, harness.OptionalTool(t, "KANIDMD_OLD"))
		tooOld.want(t, "  kubernetes:", kanidm.Site.Env(t, kanidm.Grant(harness.Writer, "kubernetes")))
	})
}

func TestClockSkew(t *testing.T) {
	issuer := harness.StartIssuer(t)
	issuer.SetClockOffset(-20*time.Minute - 30*time.Second)
	broker := harness.StartBroker(t, "targets:\n  kubernetes:", issuer.Site.Env(t, issuer.Grant(harness.Writer, "kubernetes"))...)
	harness.WantIn(t, broker.Command(t, "doctor").Output(t), "WARN  clock", "clock is 20m", "behind this one")
}

func TestFaultsAtKubernetes(t *testing.T) {
	issuer := harness.StartIssuer(t)
	env := issuer.Site.Env(t, issuer.Grant(harness.Writer, "kubernetes"))
	// The flags take only RS256 unless told otherwise.
	legacy := devissuer.ClientFor("kubernetes", harness.Writer)
	legacy.LegacyCrypto = true
	issuer.AddClient(legacy)
	cluster := harness.StartCluster(t, harness.ClusterOptions{Flags: []string{
		"--oidc-issuer-url=" + issuer.IssuerURL("kubernetes"), "--oidc-client-id=kubernetes", "--oidc-ca-file=" + issuer.Site.CAFile,
		"--oidc-username-claim=preferred_username", "--oidc-username-prefix=kanidm:",
	}})
	cluster.AwaitTrust(t, harness.StartBroker(t, "targets:\n  kubernetes:", env...).Token(t, "kubernetes"))
	diagnosis{0, "service", "it knows the caller as kanidm:tofu-k8s"}.want(t, cluster.Target("kubernetes"), env)

	legacy.Name = "other"
	issuer.AddClient(legacy)
	diagnosis{7, "service", "does not trust the issuer check that audience is this cluster's client; if so, list issuer " + issuer.IssuerURL("other")}.want(t, cluster.Target("other"), env)

	issuer.AddClient(devissuer.ClientFor("kubernetes", harness.Writer))
	diagnosis{7, "service", "--oidc-signing-algs=ES256"}.want(t, cluster.Target("kubernetes"), env)

	diagnosis{1, "service-connection", "ca_file"}.want(t, fmt.Sprintf("  kubernetes: {url: %q}", cluster.URL), env)
}

func TestArgoCDTreatsTheCallerAsAnonymous(t *testing.T) {
	issuer := harness.StartIssuer(t)
	env := issuer.Site.Env(t, harness.GrantArgoAdmin(issuer))
	issuer.AddClient(devissuer.ClientFor("other", devissuer.Account{Groups: []string{"argocd_admins"}}))
	examine := func(t *testing.T, url, caFile string) {
		target := fmt.Sprintf("  argocd:\n    url: %s\n    ca_file: %s\n", url, caFile)
		diagnosis{0, "service-log", "a bare UUID for the account tofu-argocd"}.want(t, target, env)
		diagnosis{0, "service", "it knows the caller as tofu-argocd@example.com"}.want(t, target+"    scopes: openid groups email", env)
		diagnosis{7, "service", "treats the caller as anonymous"}.want(t, target+"    audience: other", env)
	}
	t.Run("stand-in", func(t *testing.T) {
		server := harness.StartArgoStandIn(t, issuer)
		examine(t, server.URL, server.CAFile)
	})
	t.Run("argocd", func(t *testing.T) {
		harness.OptionalTool(t, "ARGOCD")
		server := harness.StartArgoCD(t, harness.StartCluster(t, harness.ClusterOptions{}), issuer.Site, `users.anonymous.enabled: "true"`)
		examine(t, server.URL, server.CAFile)
	})
}

func TestFaultsAtForgejo(t *testing.T) {
	issuer, gitea := harness.StartIssuer(t), harness.StartGitea(t)
	env := issuer.Site.Env(t, issuer.Grant(harness.Writer, "forgejo"))
	target := "  forgejo:\n    url: " + gitea.URL + "\n"
	static := func(token string) string {
		return target + "    static_token_file: " + harness.TempFile(t, "token", token)
	}
	diagnosis{7, "service", "no Forgejo takes a Kanidm token"}.want(t, target, env)
	diagnosis{7, "service", "Forgejo refused the token"}.want(t, static(strings.Repeat("0", 40)), env)
	diagnosis{0, "service", "it knows the caller as tofu"}.want(t, static(gitea.Token), env)
}
