package ci_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

const guide = "ci-and-laptops.md"

// oneStep runs the guide's single step as a workflow.
func (w world) oneStep(t *testing.T) {
	step := strings.ReplaceAll("\n"+harness.GuideBlocks(t, guide, "yaml")[0], "\n", "\n      ")
	workflow := harness.TempFile(t, "apply.yaml", "on: push\njobs:\n  apply:\n    runs-on: ubuntu-latest\n    steps:\n      - uses: actions/checkout@v4"+step)
	repository := newRepository(t, "one step", map[string]string{
		"tokenbroker.yaml": "issuer_url: " + w.issuer.URL + "\ntargets:\n" + w.cluster.Target("kubernetes"),
	})
	w.act(t, workflow, repository).With("--secret", "KANIDM_API_TOKEN="+w.apiToken).Run(t).WantExit(t, 0, "Apply complete")
	w.takeGreeting(t, "one step")
}

// laptop follows the guide in an empty home folder.
func (w world) laptop(t *testing.T) {
	downloads := harness.TempDir(t)
	harness.WriteFile(t, downloads, "tofu-k8s.token", w.apiToken)
	harness.WriteFile(t, downloads, "kube-ca.pem", string(w.cluster.CA))
	harness.WriteFile(t, downloads, "tokenbroker.yaml", strings.NewReplacer(
		"https://idm.example.com", w.issuer.URL, "https://kube.example.com:6443", w.cluster.URL,
	).Replace(harness.GuideBlocks(t, guide, "yaml")[1]))
	path := filepath.Dir(harness.Tokenbroker(t)) + ":" + filepath.Dir(harness.Tool(t, "kubectl")) + ":" + os.Getenv("PATH")
	shell := harness.Command{Path: "sh", Args: []string{"-ec"}, Dir: downloads, Env: []string{
		"PATH=" + path, "HOME=" + harness.TempDir(t), "TMPDIR=" + harness.TempDir(t), "SSL_CERT_FILE=" + w.issuer.Site.CAFile,
	}}
	shell.With("tokenbroker token kubernetes").Run(t).WantExit(t, 3) // The file in the current folder does not count.
	shell.With(harness.GuideBlocks(t, guide, "sh")[1]).Run(t).WantExit(t, 0, "kanidm:tofu-k8s")
	shell.With(harness.GuideBlocks(t, guide, "sh")[0]).Run(t).WantExit(t, 0, "::add-mask::"+anyJWT)
}

// laptopWithArgoCD adds the guide's second target, for the real CLI and server.
func (w world) laptopWithArgoCD(t *testing.T) {
	apiToken := harness.GrantArgoAdmin(w.issuer)
	argo := harness.StartArgoCD(t, w.cluster, w.issuer.Site)
	user := harness.NewWorkspace(t, "TOKENBROKER_CONFIG=tokenbroker.yaml", "TMPDIR="+harness.TempDir(t), "ARGOCD="+argo.CLI,
		"TOKENBROKER_ISSUER_CA_FILE="+w.issuer.Site.CAFile, "TOKENBROKER_TARGET_ARGOCD_CA_FILE="+argo.CAFile)
	blocks := harness.GuideBlocks(t, guide, "yaml")
	for name, content := range map[string]string{
		"tofu-k8s.token": w.apiToken, "tofu-argocd.token": apiToken, "kube-ca.pem": string(w.cluster.CA),
		"tokenbroker.yaml": strings.NewReplacer("https://idm.example.com", w.issuer.URL, "https://argocd.example.com", argo.URL).Replace(blocks[1] + blocks[2]),
	} {
		harness.WriteFile(t, user.Dir, name, content)
	}
	script := `ln -s "$ARGOCD" argocd; PATH=$PWD:$PATH` + "\n" + harness.GuideBlock(t, guide, "sh", "argocd app list") + "argocd account get-user-info"
	user.Shell(script).Run(t).WantExit(t, 0, "NAME", "Logged In: true", "argocd_admins@")
}
