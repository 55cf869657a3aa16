package kanidm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// TestGuide follows docs/kanidm.md with the real client on a real server.
func TestGuide(t *testing.T) {
	cli := harness.OptionalTool(t, "KANIDM")
	server := harness.StartKanidm(t, harness.OptionalTool(t, "KANIDMD"))
	home := harness.TempDir(t)
	shell := harness.Command{Path: "sh", Args: []string{"-ec"}, Dir: home, Env: []string{
		"HOME=" + home, "PATH=" + filepath.Dir(cli) + ":" + os.Getenv("PATH"),
		"KANIDM_URL=" + server.Site.URL, "KANIDM_CA_PATH=" + server.Site.CAFile, "KANIDM_PASSWORD=" + server.Password,
	}}
	testkit.Check(t, os.Symlink(harness.RepoPath("deploy"), filepath.Join(home, "deploy")))
	steps := harness.GuideBlocks(t, "kanidm.md", "sh")
	if len(steps) != 3 {
		t.Fatalf("the guide has %d blocks of commands", len(steps))
	}
	for _, step := range steps {
		shell.With(step).Output(t)
	}
	// A second run finds everything there, and leaves the API tokens working.
	shell.With("deploy/trust/kanidm/setup.sh").Output(t)
	shell.With("sed s/tofu-k8s/argocd_admins/ deploy/trust/kanidm/setup.sh | sh").Run(t).WantExit(t, 1, "cannot create the service-account argocd_admins")

	broker := harness.StartBroker(t, fmt.Sprintf(`targets:
  kubernetes:
    require_claims: {groups: k8s_configmap_writers@localhost, preferred_username: tofu-k8s}
  vault:
    subject_token_file: %[1]s/tofu-vault.token
    require_claims: {preferred_username: tofu-vault}
  argocd:
    subject_token_file: %[1]s/tofu-argocd.token
    scopes: [openid, groups, email]
    require_claims: {argocd_role: admin, preferred_username: tofu-argocd, email: tofu-argocd@example.com}
  borrowed:
    audience: argocd
`, home), server.Site.Env(t, harness.ReadFile(t, filepath.Join(home, "tofu-k8s.token")))...)
	broker.Command(t, "doctor", "kubernetes", "vault", "argocd").Output(t)
	broker.Command(t, "token", "borrowed").Run(t).WantExit(t, 7, "no scope map")

	t.Run("the kanidm root", func(t *testing.T) {
		harness.OptionalTool(t, "TOFU_PROVIDERS")
		token, root := filepath.Join(home, "tofu-kanidm.token"), harness.ExampleRoot(t, "kanidm")
		broker := harness.StartBroker(t, fmt.Sprintf("targets:\n  kanidm: {url: %q, ca_file: %q, static_token_file: %q, proxy_addr: 127.0.0.1:0}",
			server.Site.URL, server.Site.CAFile, token))
		tofu := harness.Tofu(t, root).Under(broker.Command(t, "run", "--")).WithEnv("TF_VAR_group=from_tofu")
		tofu.With("init").Output(t)
		tofu.With("apply", "-auto-approve").Output(t)
		harness.WantIn(t, shell.With("kanidm group get from_tofu").Output(t), "description: Managed by OpenTofu")
		tofu.With("plan", "-detailed-exitcode").Output(t)
		harness.WantNowhere(t, root, "eyJ")
	})
}
