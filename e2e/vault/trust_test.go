package vault_test

import (
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

// TestRootLogsInByItself follows docs/trust.md, with a private CA.
func TestRootLogsInByItself(t *testing.T) {
	t.Parallel()
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		vault, apiToken := harness.StartVault(t), directory.Grant(harness.Writer, "vault")
		user := harness.NewWorkspace(t, "VAULT_ADDR="+vault.URL, "VAULT_TOKEN="+vault.RootToken)
		harness.WriteFile(t, user.Dir, "ca.pem", string(site.CA))
		const config = "deploy/trust/vault/config.json"
		harness.WriteFile(t, user.Dir, config, strings.ReplaceAll(harness.ReadFile(t, harness.RepoPath(config)), "https://idm.example.com", site.URL))
		user.Shell(strings.TrimSpace(harness.GuideBlock(t, "trust.md", "sh", "vault auth enable")) + " oidc_discovery_ca_pem=@ca.pem\n" +
			harness.GuideBlock(t, "trust.md", "sh", "vault policy write") + "vault kv put secret/tofu/greeting word=hello").Output(t)

		root := harness.TempDir(t)
		harness.WriteFile(t, root, "main.tf", harness.GuideBlock(t, "trust.md", "hcl", "auth_login_jwt")+`
data "vault_kv_secret_v2" "greeting" {
  mount = "secret"
  name  = "tofu/greeting"
}
output "word" { value = nonsensitive(data.vault_kv_secret_v2.greeting.data["word"]) }
`)
		broker := harness.StartBroker(t, "targets: {vault: {url: '"+vault.URL+"'}}", site.Env(t, apiToken)...)
		harness.Tofu(t, root, "init").Output(t)
		harness.Tofu(t, root, "apply", "-auto-approve").Under(broker.Command(t, "run", "--")).Run(t).WantExit(t, 0, `word = "hello"`)
	})
}
