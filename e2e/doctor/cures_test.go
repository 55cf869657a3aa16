package doctor_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
)

// alone is doctor with no broker, for the given lines under `targets:`.
func alone(t *testing.T, targets string, env []string) harness.Command {
	return harness.Command{Path: harness.Tokenbroker(t), Env: env, Args: []string{
		"--config", harness.TempFile(t, "tokenbroker.yaml", "targets:\n"+targets), "--dir", harness.TempDir(t), "doctor",
	}}
}

func wantNotIn(t *testing.T, text, unwanted string) {
	t.Helper()
	if strings.Contains(text, unwanted) {
		t.Errorf("%q is in:\n%s", unwanted, text)
	}
}

func TestAdviceOnKanidmsTokens(t *testing.T) {
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		good := directory.Grant(harness.Writer, "kubernetes")
		directory.AddClient(devissuer.ClientFor("closed", devissuer.Account{Groups: []string{"others"}}))
		env := site.Env(t, good)
		t.Run("accounts are named", func(t *testing.T) {
			alone(t, "  kubernetes:\n  closed:", env).Run(t).WantExit(t, 7, `"tokenbroker" of account tofu-k8s (`, "the groups of the account tofu-k8s (")
		})
		t.Run("the limit of an access token", func(t *testing.T) {
			harness.WantIn(t, alone(t, "  kubernetes: {token: access, scopes: openid}", env).Output(t), "WARN  exchange", "5 minutes", "proxy_addr")
		})
		t.Run("Kanidm's own API", func(t *testing.T) {
			examine := func(apiToken string) harness.Result {
				return alone(t, fmt.Sprintf("  kanidm: {url: %q, ca_file: %q, static_token_file: %q, proxy_addr: 127.0.0.1:0}",
					site.URL, site.CAFile, harness.TempFile(t, "token", apiToken)), nil).Run(t)
			}
			writer := examine(directory.NewAPIToken("tofu-k8s", devissuer.APITokenOptions{Label: "writer", ReadWrite: true}))
			writer.WantExit(t, 0, "it knows the caller as tofu-k8s; groups: ", "k8s_configmap_writers@", `"writer" of account tofu-k8s (`)
			wantNotIn(t, writer.Stdout, "--readwrite")
			examine(good).WantExit(t, 0, "it is read-only", "made with --readwrite")
			revoked := directory.NewAPIToken("tofu-k8s", devissuer.APITokenOptions{Label: "revoked", Compact: true})
			directory.Revoke(revoked)
			examine(revoked).WantExit(t, 7, "Kanidm refused the API token", "static_token_file")
		})
	})
}

func TestWhatTheClusterSays(t *testing.T) {
	issuer := harness.StartIssuer(t)
	env := issuer.Site.Env(t, issuer.Grant(harness.Writer, "kubernetes"))
	cluster := issuer.Site.StartCluster(t)
	cluster.AwaitTrust(t, harness.StartBroker(t, "targets:\n  kubernetes:", env...).Token(t, "kubernetes"))
	target := cluster.Target("kubernetes")

	t.Run("rights", func(t *testing.T) {
		harness.WantIn(t, alone(t, target, env).Output(t), "PASS  rights", "in namespace default: get, list, watch, create, update, patch, delete on configmaps")
		harness.WantIn(t, alone(t, cluster.Target("kubernetes", "namespace: other"), env).Output(t), "WARN  rights", "may do nothing in namespace other")
	})
	t.Run("a binding for another domain", func(t *testing.T) {
		cluster.Apply(t, strings.ReplaceAll(harness.ReadFile(t, harness.RepoPath("deploy", "trust", "kubernetes", "rbac.yaml")), "@idm.example.com", "@wrong.example.com"))
		harness.Eventually(t, "the warning", func() error {
			if report := alone(t, target, env).Output(t); !strings.Contains(report, "the domain in rbac.yaml") {
				return fmt.Errorf("got %s", report)
			}
			return nil
		})
	})
	t.Run("the pod's ServiceAccount", func(t *testing.T) { testServiceAccount(t, cluster) })
	t.Run("a wrong ca_file for a server that the system trusts", func(t *testing.T) {
		if runtime.GOOS != "linux" {
			t.Skip("only Linux takes the system's roots from a variable")
		}
		wrong := strings.Replace(target, cluster.CAFile, issuer.Site.CAFile, 1)
		trusting := append([]string{"SSL_CERT_FILE=" + cluster.CAFile}, env...)
		alone(t, wrong, trusting).Run(t).WantExit(t, 1, "FAIL  service-connection", "correct or remove ca_file")
		// The proxy adds ca_file to the system's roots.
		alone(t, strings.Replace(wrong, "{", "{proxy_addr: 127.0.0.1:0, ", 1), trusting).Output(t)
	})
	t.Run("the issuer's clock is ahead", func(t *testing.T) {
		issuer.SetClockOffset(10*time.Minute + 30*time.Second)
		result := alone(t, target, env).Run(t)
		result.WantExit(t, 7, "FAIL  service ", "ahead of the service's", "turn on NTP")
		wantNotIn(t, result.Stdout, "--oidc-signing-algs")
	})
}

func testServiceAccount(t *testing.T, cluster *harness.Cluster) {
	cluster.Admin(t, "create", "clusterrole", "secret-reader", "--verb=list", "--resource=secrets").Output(t)
	for name, c := range map[string]struct {
		binding       []string
		result, words string
	}{
		"own":        {[]string{"rolebinding", "--namespace=default"}, client.Pass, "cannot read"},
		"other":      {[]string{"rolebinding", "--namespace=kube-system"}, client.Warn, "in namespace kube-system"},
		"everywhere": {[]string{"clusterrolebinding"}, client.Warn, "in every namespace"},
	} {
		pod := cluster.AsPod(t, "default", name)
		cluster.Admin(t, "create").With(c.binding...).With(name, "--clusterrole=secret-reader", "--serviceaccount=default:"+name).Output(t)
		cluster.Admin(t, "auth", "can-i", "list", "secrets", "--as=system:serviceaccount:default:"+name).With(c.binding[1:]...).AwaitSuccess(t)
		checks := doctor.ExaminePod(t.Context(), pod)
		if len(checks) != 1 || checks[0].Result != c.result || !strings.Contains(checks[0].Message, c.words) {
			t.Errorf("%s: got %+v", name, checks)
		}
	}
}
