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

// guideCommandFor is a command of the guide, for another root than the guide's.
func guideCommandFor(t *testing.T, root platform.Root, words string) string {
	t.Helper()
	return strings.NewReplacer("tofu-my-root", root.Namespace, "my-root", root.Name).Replace(guideCommand(t, words))
}

func guideBlock(t *testing.T, language, words string) string {
	t.Helper()
	return harness.GuideBlock(t, "sidecar.md", language, words)
}

func adminWorkspace(t *testing.T, p *platform.Platform) harness.Workspace {
	t.Helper()
	return harness.NewWorkspace(t, p.AdminEnv()...)
}

func shell(t *testing.T, p *platform.Platform, script string) string {
	t.Helper()
	return adminWorkspace(t, p).Shell(script).Output(t)
}

// guideFiles is the folder of a user who has written the guide's three files, for a root of some name.
func guideFiles(t *testing.T, p *platform.Platform, name string) harness.Workspace {
	t.Helper()
	user := adminWorkspace(t, p)
	harness.WriteFile(t, user.Dir, "tofu-k8s.token", p.Tokens["k8s-config"])
	for file, words := range map[string]string{
		"namespace/kustomization.yaml": "namespaces/base", "root/kustomization.yaml": "components:",
		"root/terraform.yaml": "kind: Terraform",
	} {
		harness.WriteFile(t, user.Dir, file, strings.ReplaceAll(guideBlock(t, "yaml", words), "my-root", name))
	}
	return user
}

// addRoot runs the guide's commands, and gives the new namespace's source the root's code.
func addRoot(t *testing.T, p *platform.Platform, user harness.Workspace, name string,
	files map[string]string) platform.Root {
	t.Helper()
	root := p.Root("tofu-"+name, name)
	user.Shell(guideCommandFor(t, root, "create secret")).Run(t).WantExit(t, 0, "ok: Terraform tofu-"+name+"/"+name)
	code := map[string]string{}
	for file, content := range files {
		code[name+"/"+file] = content
	}
	p.Source(t, root.Namespace, "iac", code)
	return root
}

func guideRoot(t *testing.T, p *platform.Platform) {
	user := guideFiles(t, p, "my-root")
	root := addRoot(t, p, user, "my-root", configMap(t, "my-root"))
	root.Outcome(t).WantReady(t)
	wantWriter(t, p.Cluster, "my-root", "kanidm:tofu-k8s")

	states := root.States(t)
	user.Shell(guideCommand(t, "delete --kustomize")).Output(t)
	root.AwaitGone(t)
	root.WantStates(t, states)
}

// The root has all that a careless move gets wrong: two workspaces, variables, and destroyResourcesOnDeletion.
func moveRoot(t *testing.T, p *platform.Platform) {
	code := map[string]string{"main.tf": strings.Replace(configMap(t, "moved")["main.tf"], `"moved"`,
		`"moved-${terraform.workspace}"`, 1)}
	p.Secret(t, platform.Namespace, "moved-vars", "greeting", "before")
	old := p.Deploy(t, platform.Copy{Of: "roots/k8s", Name: "moved", Token: p.Tokens["k8s-config"], Files: code,
		Patch: `
- {op: add, path: /spec/varsFrom, value: [{kind: Secret, name: moved-vars}]}
- {op: add, path: /spec/destroyResourcesOnDeletion, value: true}`})
	old.Outcome(t).WantReady(t)
	old.Patch(t, `{"spec": {"workspace": "prod"}}`)
	old.Outcome(t).WantReady(t)
	states := old.States(t)
	if len(states) != 2 {
		t.Fatalf("the root has %d states", len(states))
	}

	user := guideFiles(t, p, "moved")
	user.Shell(guideCommandFor(t, p.Root("tofu-moved", "moved"), "move-root.sh")).Output(t)
	old.AwaitGone(t)
	p.Root("tofu-moved", "moved").WantStates(t, states)
	p.Admin(t, "get", "secret", "moved-vars", "--namespace", platform.Namespace).Run(t).WantExit(t, 1, "not found")
	if left := old.States(t); len(left) > 0 {
		t.Errorf("%d states are left behind", len(left))
	}

	user.Shell(`echo '  workspace: prod
  varsFrom: [{kind: Secret, name: moved-vars}]' >> root/terraform.yaml`).Output(t)
	addRoot(t, p, user, "moved", code).WantNoChanges(t)
	p.Admin(t, "get", "configmap", "moved-default", "moved-prod").Output(t)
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
