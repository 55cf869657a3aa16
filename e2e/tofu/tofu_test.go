// Package tofu_test runs OpenTofu and Vault on the broker's tokens.
package tofu_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestSavedPlanOutlivesItsToken(t *testing.T) {
	issuer := harness.StartIssuer(t)
	apiToken := issuer.Grant(harness.Writer, "kubernetes")
	cluster := issuer.Site.StartCluster(t)
	issuer.SetLifetime(6 * time.Second)
	broker := harness.StartBroker(t, "targets:\n"+cluster.Target("kubernetes"), issuer.Site.Env(t, apiToken)...)
	cluster.AwaitTrust(t, broker.Token(t, "kubernetes"))
	root := harness.ExampleRoot(t, "k8s")
	tofu := harness.Tofu(t, root).Under(broker.Command(t, "run", "--"))
	tofu.With("init").Output(t)
	// With a resource in the state, the plan has to use its token.
	tofu.With("apply", "-auto-approve", "-var=greeting=first").Output(t)
	tofu.With("plan", "-out=plan", "-var=greeting=second").Output(t)

	newest := broker.Token(t, "kubernetes")
	harness.Eventually(t, "the apiserver to refuse the plan's token", func() error {
		if reply, err := cluster.API(newest).Do(http.MethodGet, "/api", ""); reply.Status != http.StatusUnauthorized {
			return errors.Join(err, errors.New("it is still accepted"))
		}
		return nil
	})
	tofu.With("apply", "plan").Output(t)
	if got := cluster.Greeting(t); got != "second" {
		t.Errorf("the ConfigMap holds %q", got)
	}
	// Every token of the client starts with the same header.
	header, _, _ := strings.Cut(newest, ".")
	harness.WantNowhere(t, root, header, apiToken)
}

// The root is the one in the guide. No broker runs, as in a CI job.
func TestManyClustersUnderRun(t *testing.T) {
	issuer := harness.StartIssuer(t)
	apiToken := issuer.Grant(harness.Writer, "staging", "production")
	clusters, settings := map[string]*harness.Cluster{}, "targets:\n"
	for _, name := range []string{"staging", "production"} {
		clusters[name] = harness.StartCluster(t, harness.ClusterOptions{Authentication: issuer.Site.Authentication(t, name)})
		clusters[name].Allow(t, "kanidm:k8s_configmap_writers@idm.example.com", "configmaps", "secrets")
		settings += clusters[name].Target(name)
	}
	root := harness.TempDir(t)
	harness.WriteFile(t, root, "main.tf", harness.GuideBlocks(t, "tools.md", "hcl")[0])
	harness.WriteFile(t, root, "helm.tf", `provider "helm" {
  alias      = "cluster"
  for_each   = toset(["staging", "production"])
  kubernetes = { config_context = each.key }
}
resource "helm_release" "example" {
  for_each = toset(["staging", "production"])
  provider = helm.cluster[each.key]
  name     = "example"
  chart    = "./chart"
}`)
	harness.WriteFile(t, root, "chart/Chart.yaml", "{apiVersion: v2, name: example, version: 1.0.0}")
	harness.WriteFile(t, root, "chart/templates/map.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: from-helm}\n")

	run := harness.Command{Path: harness.Tokenbroker(t), Args: []string{"run", "--"}, Env: []string{
		"TOKENBROKER_CONFIG=" + harness.TempFile(t, "tokenbroker.yaml", settings), "TOKENBROKER_DIR=" + harness.TempDir(t),
		"TOKENBROKER_ISSUER_URL=" + issuer.URL, "TOKENBROKER_ISSUER_CA_FILE=" + issuer.Site.CAFile, "TOKENBROKER_SUBJECT_TOKEN=" + apiToken,
	}}
	harness.Tofu(t, root, "init").Output(t)
	harness.Tofu(t, root, "apply", "-auto-approve").Under(run).Output(t)
	for name, cluster := range clusters {
		if got := cluster.Greeting(t); got != "hello from "+name || issuer.Exchanges(name) != 1 {
			t.Errorf("%s holds %q after %d exchanges", name, got, issuer.Exchanges(name))
		}
		if user := cluster.AwaitAudit(t, "create", "configmaps", "from-helm").User; user.Username != "kanidm:tofu-k8s" {
			t.Errorf("helm acted as %+v", user)
		}
	}
	harness.WantNowhere(t, root, apiToken)
}

func TestVaultLogin(t *testing.T) {
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		apiToken := directory.Grant(harness.Writer, "vault", "argocd")
		vault := harness.StartVault(t)
		shipped := func(name string) string {
			return strings.ReplaceAll(harness.ReadFile(t, harness.RepoPath("deploy", "trust", "vault", name)), "https://idm.example.com", site.URL)
		}
		admin := vault.API()
		admin.Call(t, http.MethodPost, "/v1/sys/auth/jwt", `{"type":"jwt"}`)
		admin.Call(t, http.MethodPost, "/v1/auth/jwt/config", strings.Replace(shipped("config.json"), "{", fmt.Sprintf(`{"oidc_discovery_ca_pem":%q,`, site.CA), 1))
		admin.Call(t, http.MethodPost, "/v1/auth/jwt/role/tofu", shipped("role.json"))
		admin.Call(t, http.MethodPost, "/v1/sys/policies/acl/tofu", harness.Encode(map[string]string{"policy": shipped("policy.hcl")}))
		admin.Call(t, http.MethodPost, "/v1/secret/data/tofu/greeting", `{"data":{"word":"hello"}}`)

		broker := harness.StartBroker(t, fmt.Sprintf("targets:\n  vault: {url: %q}\n  argocd:\n", vault.URL), site.Env(t, apiToken)...)
		withJWT := func(variable string) harness.Command {
			return broker.Command(t, "run", "--", "sh", "-ec",
				`VAULT_TOKEN=$("$0" write -field=token auth/jwt/login role=tofu jwt="$`+variable+`"); export VAULT_TOKEN; "$0" read secret/data/tofu/greeting`,
				harness.Tool(t, "vault"))
		}
		harness.WantIn(t, withJWT("TERRAFORM_VAULT_AUTH_JWT").Output(t), "word:hello")
		withJWT("ARGOCD_AUTH_TOKEN").Run(t).WantExit(t, 2, "error validating token")
	})
}
