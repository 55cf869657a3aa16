// Package deploy_test applies what deploy/ ships, and runs its pods on a real node.
package deploy_test

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

func TestMain(m *testing.M) { harness.Main(m) }

func deployDir(name string) string { return harness.RepoPath("deploy", name) }

// runnerPod is the pod for a resource that is given as namespace/name.
func runnerPod(t *testing.T, cluster *harness.Cluster, resource string) string {
	t.Helper()
	get := cluster.Admin(t, "get", "terraform", path.Base(resource), "--namespace", path.Dir(resource), "--output=json")
	return harness.Decode[platform.Resource](t, get.Output(t)).RunnerPod()
}

func jobPod(t *testing.T, cluster *harness.Cluster) string {
	t.Helper()
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "tofu-apply", "namespace": "tofu"}, "spec": %s}`,
		cluster.Admin(t, "get", "job", "tofu-apply", "--namespace=tofu", "--output=jsonpath={.spec.template.spec}").Output(t))
}

func admit(t *testing.T, cluster *harness.Cluster, pod string) harness.Result {
	t.Helper()
	create := cluster.Admin(t, "create", "--dry-run=server", "--validate=strict", "--filename=-")
	create.Stdin = pod
	return create.Run(t)
}

// inBraces is a root in YAML's flow style, with another volume before the Secret's.
const inBraces = `apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata: {name: braces, namespace: flux-system, labels: {tokenbroker/sidecar: "true"}}
spec: {interval: 10m, sourceRef: {kind: GitRepository, name: iac}, runnerPodTemplate: {spec: {
  volumes: [{name: scratch, emptyDir: {}}, {name: tokenbroker-secret, secret: {secretName: token}}],
  initContainers: [{name: tokenbroker, env: [{name: TOKENBROKER_TARGETS, value: kubernetes}]}]}}}
`

func TestShippedRootsRetryPlainlyAndNameNoProxy(t *testing.T) {
	roots := platform.Render(t, "roots")
	for text, want := range map[string]int{"kind: Terraform": 5, "retryInterval: 5m": 5, "retryStrategy": 0,
		"PROXY_ADDR": 0} {
		if got := strings.Count(roots, text); got != want {
			t.Errorf("%q is there %d times, want %d", text, got, want)
		}
	}
}

// Whatever tool deletes the roots' objects, it then deletes no state and nothing that a finalizer needs.
func TestRootsAreApartFromTheirNamespaces(t *testing.T) {
	for object := range strings.SplitSeq(platform.Render(t, "roots"), "---\n") {
		harness.WantIn(t, object, "\nkind: Terraform\n", "namespace: tofu-")
	}
	namespaces := platform.Render(t, "namespaces")
	for object := range strings.SplitSeq(namespaces, "---\n") {
		harness.WantIn(t, object, "kustomize.toolkit.fluxcd.io/prune: disabled")
	}
	if got := strings.Count(namespaces, "kind: NetworkPolicy"); got != 5 {
		t.Errorf("there are %d NetworkPolicies", got)
	}
}

func TestManifestsAreValidAndRestricted(t *testing.T) {
	cluster := harness.StartCluster(t, harness.ClusterOptions{})
	platform.InstallResources(t, cluster)
	platform.InstallRunnerAccount(t, cluster)
	cluster.Apply(t, platform.Render(t, "namespaces"))
	cluster.Apply(t, platform.Overlay(t, strings.ReplaceAll(guideBlock(t, "yaml", "namespaces/base"), "../", ""), nil))
	kustomization, resource := strings.ReplaceAll(guideBlock(t, "yaml", "components:"), "../", ""),
		guideBlock(t, "yaml", "kind: Terraform")
	roots := []string{
		"tofu-k8s/k8s-config", "tofu-argocd/argocd-config", "tofu-forgejo/forgejo-config", "tofu-vault/vault-config",
		"tofu-kanidm/kanidm-config",
	}
	for name, c := range map[string]struct {
		manifests string
		resources []string
	}{
		"roots":   {platform.Render(t, "roots"), roots},
		"gateway": {platform.Render(t, "variants/gateway"), roots[:2]},
		"metrics": {platform.Overlay(t, "resources: [deploy/roots]\ncomponents: [deploy/monitoring/metrics]", nil),
			roots},
		"guide": {platform.Overlay(t, kustomization, map[string]string{"terraform.yaml": resource}),
			[]string{"tofu-my-root/my-root"}},
		"braces": {platform.Overlay(t, kustomization, map[string]string{"terraform.yaml": inBraces}),
			[]string{"flux-system/braces"}},
	} {
		t.Run(name, func(t *testing.T) {
			cluster.Apply(t, c.manifests)
			for _, resource := range c.resources {
				pod := runnerPod(t, cluster, resource)
				admit(t, cluster, pod).WantExit(t, 0, "created")
				harness.WantIn(t, pod, `"restartPolicy":"Always"`, `"optional":true,"secretName":`, `"TOKENBROKER_TARGETS"`, `"TOKENBROKER_INSTALL"`)
				if _, runner, _ := strings.Cut(pod, `"containers"`); strings.Contains(runner, "tokenbroker-secret") {
					t.Errorf("%s mounts the Secret in the runner", resource)
				}
			}
		})
	}
	t.Run("a volume of another kind", func(t *testing.T) {
		for _, source := range []string{
			"csi: {driver: secrets-store.csi.k8s.io, readOnly: true}",
			"projected: {sources: [{secret: {name: a}}, {configMap: {name: b}}]}",
		} {
			root := strings.Replace(inBraces, "secret: {secretName: token}", source, 1)
			cluster.Apply(t, platform.Overlay(t, kustomization, map[string]string{"terraform.yaml": root}))
			pod := runnerPod(t, cluster, "flux-system/braces")
			admit(t, cluster, pod).WantExit(t, 0, "created")
			kind, _, _ := strings.Cut(source, ":")
			harness.WantIn(t, pod, `"`+kind+`":`)
		}
	})
	t.Run("a root without the label gets no pod", func(t *testing.T) {
		unlabelled := strings.NewReplacer(`tokenbroker/sidecar: "true"`, "", "name: my-root\n", "name: unlabelled\n").
			Replace(resource)
		cluster.Apply(t, platform.Overlay(t, kustomization, map[string]string{"terraform.yaml": unlabelled}))
		admit(t, cluster, runnerPod(t, cluster, "tofu-my-root/unlabelled")).
			WantExit(t, 1, "initContainers[0].image: Required value")
	})
	cluster.Admin(t, "create", "namespace", "tofu-state").Output(t)
	cluster.Apply(t, platform.Render(t, "job"))
	admit(t, cluster, jobPod(t, cluster)).WantExit(t, 0, "created")
	// The policy is really in force.
	admit(t, cluster, strings.ReplaceAll(jobPod(t, cluster), `"ALL"`, `"KILL"`)).WantExit(t, 1, `violates PodSecurity "restricted`)
}
