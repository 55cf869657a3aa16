package deploy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

// guideCommand is the block of shell in the guide that holds some words.
func guideCommand(t *testing.T, words string) string { return guideBlock(t, "sh", words) }

func guideBlock(t *testing.T, language, words string) string {
	t.Helper()
	return harness.GuideBlock(t, "tofu-controller.md", language, words)
}

func adminWorkspace(t *testing.T, p *platform.Platform) harness.Workspace {
	t.Helper()
	return harness.NewWorkspace(t, "KUBECONFIG="+p.AdminKubeconfig)
}

func shell(t *testing.T, p *platform.Platform, script string) string {
	t.Helper()
	return adminWorkspace(t, p).Shell(script).Output(t)
}

func guideRoot(t *testing.T, p *platform.Platform) {
	code := platform.Examples(t)
	for name, content := range configMap(t, "my-root") {
		code["my-root/"+name] = content
	}
	p.Source(t, platform.Namespace, "iac", code)
	user := adminWorkspace(t, p)
	harness.WriteFile(t, user.Dir, "tofu-k8s.token", p.Tokens["k8s-config"])
	harness.WriteFile(t, user.Dir, "kustomization.yaml", guideBlock(t, "yaml", "components:"))
	harness.WriteFile(t, user.Dir, "terraform.yaml", guideBlock(t, "yaml", "kind: Terraform"))
	user.Shell(guideCommand(t, "create secret")+guideCommand(t, "tokenbroker check")+"kustomize build . | kubectl apply --filename -").
		Run(t).WantExit(t, 0, "ok: Terraform flux-system/my-root")
	p.Root(platform.Namespace, "my-root").Reconcile(t).WantReady(t)
	wantWriter(t, p.Cluster, "my-root", "kanidm:tofu-k8s")
}

func doctorInRunner(t *testing.T, p *platform.Platform) {
	runner := p.Deploy(t, platform.Copy{Of: "roots/k8s", Name: "examined", Token: p.Tokens["k8s-config"], Files: trivial}).StartRunner(t)
	defer runner.Delete(t)
	command := harness.GuideBlock(t, "troubleshooting.md", "sh", "tokenbroker doctor")
	harness.WantIn(t, shell(t, p, strings.ReplaceAll(command, "k8s-config", "examined")), "kanidm:tofu-k8s")
}

// sveltosManager has the names of one of Sveltos's Deployments, and an idle shell in its place.
const sveltosManager = `apiVersion: apps/v1
kind: Deployment
metadata: {name: sc-manager, namespace: projectsveltos}
spec:
  selector: {matchLabels: {app: sc-manager}}
  template:
    metadata: {labels: {app: sc-manager}}
    spec:
      containers: [{name: manager, image: %s, securityContext: {runAsUser: 65532}}]
`

// fleetSidecar follows docs/fleet.md up to where Sveltos itself would run the plugin.
func fleetSidecar(t *testing.T, p *platform.Platform) {
	block := func(language, words string) string { return harness.GuideBlock(t, "fleet.md", language, words) }
	p.Load(t, node.BusyboxImage(t))
	user := adminWorkspace(t, p)
	harness.WriteFile(t, user.Dir, "fleet.token", p.Directory.Grant(harness.Writer, "production"))
	user.Shell("kubectl create namespace projectsveltos\n" + strings.ReplaceAll(block("sh", "create secret"), "argocd", "projectsveltos")).Output(t)
	for manifest := range strings.SplitSeq(platform.Overlay(t, block("yaml", "fleet/sveltos"), map[string]string{
		"install.yaml": fmt.Sprintf(sveltosManager, node.Busybox),
	}), "---\n") {
		// Sveltos's CRDs are not installed.
		if !strings.Contains(manifest, "kind: SveltosCluster") {
			p.Apply(t, manifest)
		}
	}
	defer p.Admin(t, "delete", "--namespace=projectsveltos", "deploy/sc-manager").Output(t)
	user.Shell("kubectl rollout status --namespace projectsveltos deploy/sc-manager\n" + block("sh", "kubectl exec") +
		"diff production.kubeconfig deploy/fleet/sveltos/production.kubeconfig").Output(t)
	p.Pods(t, "projectsveltos", "app=sc-manager")[0].
		Exec(t, "manager", "/run/tokenbroker/bin/tokenbroker", "exec-credential", "production", "--dir", "/run/tokenbroker", "--socket-only").
		Run(t).WantExit(t, 0, `"token":"eyJ`)
}
