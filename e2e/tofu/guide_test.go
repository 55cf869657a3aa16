package tofu_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

// TestGuide follows docs/run.md in an empty home folder. With Kanidm's own client it also makes the account.
func TestGuide(t *testing.T) {
	home := harness.TempDir(t)
	user := harness.NewWorkspace(t, "HOME="+home, "TMPDIR="+harness.TempDir(t))
	var addresses []string
	step := func(language, words string) string {
		return strings.NewReplacer(addresses...).Replace(harness.GuideBlock(t, "run.md", language, words))
	}
	issuer := harness.StartIssuer(t)
	site := issuer.Site
	if cli := os.Getenv("KANIDM"); cli != "" {
		server := harness.StartKanidm(t, harness.OptionalTool(t, "KANIDMD"))
		site, addresses = server.Site, []string{"https://idm.example.com", server.Site.URL}
		harness.WriteFile(t, user.Dir, "kanidm-ca.pem", string(site.CA))
		user.Shell("PATH=" + filepath.Dir(cli) + ":$PATH\n" + step("sh", "kanidm login")).WithEnv("KANIDM_PASSWORD=" + server.Password).Output(t)
	} else {
		addresses = []string{"https://idm.example.com", site.URL}
		harness.WriteFile(t, user.Dir, "kanidm-ca.pem", string(site.CA))
		harness.WriteFile(t, user.Dir, "tofu-k8s.token", issuer.Grant(harness.Writer, "kubernetes"))
	}

	user.Shell(step("sh", "authentication.yaml")).Output(t)
	cluster := harness.StartCluster(t, harness.ClusterOptions{Authentication: harness.ReadFile(t, filepath.Join(user.Dir, "authentication.yaml"))})
	addresses = append(addresses, "https://kube.example.com:6443", cluster.URL)
	harness.WriteFile(t, user.Dir, "kube-ca.pem", string(cluster.CA))
	user.Shell(step("sh", "doctor")).AwaitSuccess(t)
	user.Shell(step("sh", "doctor")).Run(t).WantExit(t, 0, "may do nothing", "kanidm:tofu-k8s")
	user.Shell("tokenbroker token kubernetes").Run(t).WantExit(t, 3) // The file in the current folder does not count.
	user.Shell(step("sh", "install -m")).Run(t).WantExit(t, 0, "kanidm:tofu-k8s")

	t.Run("another tool", func(t *testing.T) {
		harness.OptionalTool(t, "ARGOCD")
		folder := filepath.Join(home, ".config", "tokenbroker")
		harness.WriteFile(t, folder, "tofu-argocd.token", harness.GrantArgoAdmin(issuer))
		argo := harness.StartArgoCD(t, cluster, issuer.Site)
		addresses = append(addresses, "https://argocd.example.com", argo.URL)
		// Argo CD trusts the stand-in issuer, whichever made the first account.
		harness.WriteFile(t, folder, "kanidm-ca.pem", string(issuer.Site.CA))
		settings := strings.ReplaceAll(harness.ReadFile(t, filepath.Join(folder, "tokenbroker.yaml")), site.URL, issuer.URL)
		harness.WriteFile(t, folder, "tokenbroker.yaml", settings+step("yaml", "argocd:")+"    ca_file: "+argo.CAFile)
		script := "ln -s " + argo.CLI + " argocd; PATH=$PWD:$PATH\n" + step("sh", "argocd app list") + "argocd account get-user-info"
		user.Shell(script).Run(t).WantExit(t, 0, "NAME", "Logged In: true", "argocd_admins@")
	})
}
