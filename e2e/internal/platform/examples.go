package platform

import (
	"net/http"
	"os"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
)

// Variables holds the one variable of each example in deploy/iac.
var Variables = map[string]string{
	"k8s": "greeting", "argocd": "project", "forgejo": "repository", "vault": "greeting", "kanidm": "group",
}

// withoutProvider is an example's code where its provider is not at hand. It makes one call as the provider would.
func withoutProvider(example, arguments string) string {
	return `variable "` + Variables[example] + `" {}
resource "terraform_data" "call" {
  provisioner "local-exec" {
    command = <<-END
      wget -O - ` + arguments + `
    END
  }
}`
}

// HasProviders says whether all five examples can run with their own code.
func (p *Platform) HasProviders() bool {
	return p.ArgoCD != nil && p.Kanidm != nil && os.Getenv("TOFU_PROVIDERS") != ""
}

// RunnableExamples is Examples, with plain calls in place of the providers that the runner lacks.
func (p *Platform) RunnableExamples(t testing.TB) map[string]string {
	t.Helper()
	code := Examples(t)
	if p.HasProviders() {
		return code
	}
	code["forgejo/main.tf"] = withoutProvider("forgejo", `--header "Authorization: token $FORGEJO_API_TOKEN" `+
		`--post-data name=${var.repository} $FORGEJO_HOST/api/v1/user/repos`)
	code["kanidm/main.tf"] = withoutProvider("kanidm", `--header "Authorization: Bearer $KANIDM_TOKEN" `+
		`$KANIDM_URL/v1/self | grep tofu-kanidm`)
	code["argocd/main.tf"] = withoutProvider("argocd", `--header "Authorization: Bearer $ARGOCD_AUTH_TOKEN" `+
		`http://$ARGOCD_SERVER/api/v1/session/userinfo | grep 'loggedIn.:true'`)
	if p.ArgoCD == nil && p.ArgoStandIn == nil {
		// The stand-in for Argo CD trusts only the stand-in for Kanidm. The root still needs its token to start.
		code["argocd/main.tf"] = `variable "project" {}` + "\n" + `resource "terraform_data" "a" {}`
	}
	return code
}

// StartVault publishes a Vault that has the example's role, and adds the example's account and its API token.
func (p *Platform) StartVault(t testing.TB) *harness.Vault {
	t.Helper()
	p.Tokens["vault-config"] = p.Directory.Grant(harness.VaultWriter, "vault")
	// It runs in the node, where it finds the issuer by name.
	vault := harness.StartVaultWith(t, func(addr string, server harness.Command) harness.Command {
		p.Forward(t, addr, addr)
		return p.Inside(server)
	})
	vault.Trust(t, p.Site)
	vault.AddRole(t, "vault-config")
	p.Publish(t, "vault.example.com", node.Site{URL: vault.URL})
	return vault
}

// AddKanidmAdmin adds the account of the example that manages Kanidm, and its API token.
func (p *Platform) AddKanidmAdmin(t testing.TB) {
	t.Helper()
	p.Directory.AddAccount(devissuer.Account{Name: "tofu-kanidm"})
	if p.Kanidm != nil {
		p.Kanidm.API().Call(t, http.MethodPost, "/v1/group/idm_group_admins/_attr/member", `["tofu-kanidm"]`)
	}
	p.Tokens["kanidm-config"] = p.Directory.NewAPIToken("tofu-kanidm",
		devissuer.APITokenOptions{Label: "tokenbroker", ReadWrite: true})
}

// WantExamplesApplied asks the services whether the five examples made their objects, each as its own account.
func (p *Platform) WantExamplesApplied(t testing.TB, vault *harness.Vault, greeting, name string) {
	t.Helper()
	harness.WantIn(t, p.Greeting(t), greeting)
	if user := p.AwaitAudit(t, "create", "configmaps", "example").User; user.Username != "kanidm:tofu-k8s" {
		t.Errorf("%+v wrote the ConfigMap", user)
	}
	harness.WantIn(t, vault.Greeting(t), greeting)
	p.Gitea.API().Call(t, http.MethodGet, "/api/v1/repos/tofu/"+name, "")
	if p.HasProviders() {
		p.Admin(t, "get", "appproject", name, "--namespace=argocd").Output(t)
		harness.WantIn(t, p.ArgoCD.Server.Log(), "tofu-argocd@example.com created project")
		harness.WantIn(t, p.Kanidm.API().Call(t, http.MethodGet, "/v1/group/"+name, ""), "Managed by OpenTofu")
	}
}
