package tofu_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

// gate holds an apply until the test opens it. It comes after the resource named first.
const gate = `
resource "terraform_data" "gate" {
  depends_on = [%s.first]
  provisioner "local-exec" { command = "touch reached; for i in $(seq 900); do [ -e open ] && exit; sleep 0.2; done; exit 1" }
}
`

// applyAcross applies a shipped root, whose resource comes after a gate. Before that, a first resource has
// made the provider take its token. The gate opens once the service refuses the token of that moment.
func applyAcross(t *testing.T, broker *harness.Broker, target, root, kind, first string, accepts func(token string) bool, flags ...string) {
	t.Helper()
	harness.WriteFile(t, root, "gate.tf", first+fmt.Sprintf(gate, kind))
	main := harness.ReadFile(t, filepath.Join(root, "main.tf"))
	harness.WriteFile(t, root, "main.tf", strings.Replace(main, `"example" {`, "\"example\" {\ndepends_on = [terraform_data.gate]", 1))
	harness.Tofu(t, root, "init").Output(t)
	apply := harness.Tofu(t, root, "apply", "-auto-approve").With(flags...).Under(broker.Command(t, "run", "--")).Start(t)
	apply.Await(t, "the apply to reach the gate", func() error { _, err := os.Stat(filepath.Join(root, "reached")); return err })
	token := broker.Token(t, target)
	if !accepts(token) {
		t.Fatal("the service refuses a new token")
	}
	harness.Eventually(t, "the token to expire", func() error {
		if accepts(token) {
			return errors.New("it is still accepted")
		}
		return nil
	})
	harness.WriteFile(t, root, "open", "")
	if code := apply.AwaitEnd(t); code != 0 {
		t.Fatalf("the apply ended with %d", code)
	}
	harness.WantNowhere(t, root, "hvs.", "eyJ", "tbk_")
}

func TestVaultApplyOutlastsItsTokenByDefault(t *testing.T) {
	t.Parallel()
	vault, issuer := harness.StartVault(t), harness.StartIssuer(t)
	settings := issuer.Site.Env(t, issuer.Grant(harness.VaultWriter, "vault"))
	vault.Trust(t, issuer.Site)
	vault.AddRole(t, "vault-config", `"token_ttl":12`, `"token_max_ttl":12`)
	broker := harness.StartBroker(t, fmt.Sprintf("targets: {vault: {url: %q, vault_role: vault-config}}", vault.URL), settings...)
	const first = "resource \"vault_kv_secret_v2\" \"first\" {\nmount = \"secret\"\nname = \"tofu/first\"\ndata_json = \"{}\"\n}"
	applyAcross(t, broker, "vault", harness.ExampleRoot(t, "vault"), "vault_kv_secret_v2", first, func(token string) bool {
		reply, _ := harness.API{URL: vault.URL, Header: http.Header{"X-Vault-Token": {token}}}.Do(http.MethodGet, "/v1/auth/token/lookup-self", "")
		return reply.Status == http.StatusOK
	}, "-var=greeting=late")
	if got := vault.Greeting(t); got != "late" {
		t.Errorf("Vault holds %q", got)
	}
}

func TestArgoCDWithTheRealProvider(t *testing.T) {
	harness.OptionalTool(t, "TOFU_PROVIDERS")
	harness.OptionalTool(t, "ARGOCD")
	issuer, cluster := harness.StartIssuer(t), harness.StartCluster(t, harness.ClusterOptions{})
	apiToken := harness.GrantArgoAdmin(issuer)
	argo := harness.StartArgoCD(t, cluster, issuer.Site)
	start := func(t *testing.T) *harness.Broker {
		return harness.StartBroker(t, fmt.Sprintf("targets: {argocd: {url: %q, ca_file: %q}}", argo.URL, argo.CAFile),
			append(issuer.Site.Env(t, apiToken), "TOKENBROKER_INSTALL=true")...)
	}
	wantProject := func(t *testing.T, name string) {
		t.Helper()
		cluster.Admin(t, "--namespace=argocd", "get", "appproject", name).Output(t)
	}

	t.Run("a root that names its address", func(t *testing.T) {
		broker := start(t)
		for way, launch := range launchers {
			root := harness.ExampleRoot(t, "argocd")
			harness.WriteFile(t, root, "address.tf", `variable "address" {}`)
			harness.WriteFile(t, root, "override.tf", fmt.Sprintf("provider \"argocd\" {\nserver_addr = var.address\ncert_file = %q\n}", argo.CAFile))
			tofu := harness.Tofu(t, root)
			shell := launch(t, broker, "tofu init; tofu apply -auto-approve -var project="+way+" -var address="+strings.TrimPrefix(argo.URL, "https://")).
				WithEnv(tofu.Env...).WithEnv("PATH=" + filepath.Dir(tofu.Path) + ":" + os.Getenv("PATH"))
			shell.Dir = root
			shell.Output(t)
			wantProject(t, way)
		}
	})

	t.Run("an empty block outlasts its token", func(t *testing.T) {
		issuer.SetLifetime(12 * time.Second)
		const first = `resource "argocd_project" "first" {
  metadata { name = "first" }
  spec {
    source_repos = ["*"]
    destination {
      server    = "*"
      namespace = "*"
    }
  }
}`
		applyAcross(t, start(t), "argocd", harness.ExampleRoot(t, "argocd"), "argocd_project", first, func(token string) bool {
			api := harness.API{URL: argo.URL, CA: []byte(harness.ReadFile(t, argo.CAFile)), Header: http.Header{"Authorization": {"Bearer " + token}}}
			reply, _ := api.Do(http.MethodGet, "/api/v1/projects", "")
			return reply.Status == http.StatusOK
		}, "-var=project=late")
		wantProject(t, "late")
	})
}
