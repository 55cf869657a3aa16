package kanidm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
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
	harness.Check(t, os.Symlink(filepath.Join(harness.RepoRoot(), "deploy"), filepath.Join(home, "deploy")))
	guide := harness.ReadFile(t, filepath.Join(harness.RepoRoot(), "docs", "kanidm.md"))
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(guide, -1)
	if len(steps) != 2 {
		t.Fatalf("the guide has %d blocks of commands", len(steps))
	}
	for _, step := range steps {
		shell.With(step[1]).Output(t)
	}

	broker := harness.StartBroker(t, fmt.Sprintf(`targets:
  kubernetes:
    require_claims: {groups: k8s_configmap_writers@localhost, preferred_username: tofu-k8s}
  vault:
  argocd:
    subject_token_file: %s/tofu-argocd.token
    require_claims: {argocd_role: admin, preferred_username: tofu-argocd}
  borrowed:
    audience: argocd
`, home), server.Site.Env(t, harness.ReadFile(t, filepath.Join(home, "tofu-k8s.token")))...)
	broker.Command(t, "doctor", "kubernetes", "vault", "argocd").Output(t)
	broker.Command(t, "token", "borrowed").Run(t).WantFailure(t, 7, "no scope map")
}
