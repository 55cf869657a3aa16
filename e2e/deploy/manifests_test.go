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

func TestShippedRootsBackOff(t *testing.T) {
	roots := platform.Render(t, "roots")
	for _, field := range []string{"retryStrategy: ExponentialBackoff", "maxRetryInterval: 30m"} {
		if got, want := strings.Count(roots, field), strings.Count(roots, "kind: Terraform"); got != want {
			t.Errorf("%d of %d roots have %s", got, want, field)
		}
	}
}

func TestManifestsAreValidAndRestricted(t *testing.T) {
	cluster := harness.StartCluster(t, harness.ClusterOptions{})
	platform.InstallResources(t, cluster)
	platform.InstallRunnerAccount(t, cluster)
	guide := harness.GuideBlocks(t, "tofu-controller.md", "yaml")
	roots := []string{"flux-system/k8s-config", "flux-system/argocd-config", "flux-system/forgejo-config"}
	for name, c := range map[string]struct {
		manifests string
		resources []string
	}{
		"roots":    {platform.Render(t, "roots"), roots},
		"vault":    {platform.Render(t, "roots/vault"), []string{"flux-system/vault-config"}},
		"kanidm":   {platform.Render(t, "roots/kanidm"), []string{"flux-system/kanidm-config"}},
		"gateway":  {platform.Render(t, "variants/gateway"), roots[:2]},
		"isolated": {platform.Render(t, "variants/isolated"), []string{"tofu-k8s/k8s-config", "tofu-argocd/argocd-config", "tofu-forgejo/forgejo-config"}},
		"metrics":  {platform.Overlay(t, "resources: [deploy/roots]\ncomponents: [deploy/monitoring/metrics]", nil), roots},
		"guide":    {platform.Overlay(t, guide[0], map[string]string{"terraform.yaml": guide[1]}), []string{"flux-system/my-root"}},
		"braces":   {platform.Overlay(t, guide[0], map[string]string{"terraform.yaml": inBraces}), []string{"flux-system/braces"}},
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
			cluster.Apply(t, platform.Overlay(t, guide[0], map[string]string{"terraform.yaml": root}))
			pod := runnerPod(t, cluster, "flux-system/braces")
			admit(t, cluster, pod).WantExit(t, 0, "created")
			kind, _, _ := strings.Cut(source, ":")
			harness.WantIn(t, pod, `"`+kind+`":`)
		}
	})
	t.Run("a root without the label gets no pod", func(t *testing.T) {
		unlabelled := strings.NewReplacer(`tokenbroker/sidecar: "true"`, "", "my-root", "unlabelled").Replace(guide[1])
		cluster.Apply(t, platform.Overlay(t, guide[0], map[string]string{"terraform.yaml": unlabelled}))
		admit(t, cluster, runnerPod(t, cluster, "flux-system/unlabelled")).WantExit(t, 1, "initContainers[0].image: Required value")
	})
	cluster.Apply(t, platform.Render(t, "job"))
	admit(t, cluster, jobPod(t, cluster)).WantExit(t, 0, "created")
	// The policy is really in force.
	admit(t, cluster, strings.ReplaceAll(jobPod(t, cluster), `"ALL"`, `"KILL"`)).WantExit(t, 1, `violates PodSecurity "restricted`)
}
