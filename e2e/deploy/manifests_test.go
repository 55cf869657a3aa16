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
		"gateway":  {platform.Render(t, "variants/gateway"), roots[:2]},
		"isolated": {platform.Render(t, "variants/isolated"), []string{"tofu-k8s/k8s-config", "tofu-argocd/argocd-config", "tofu-forgejo/forgejo-config"}},
		"metrics":  {platform.Overlay(t, "resources: [deploy/roots]\ncomponents: [deploy/monitoring/metrics]", nil), roots},
		"guide":    {platform.Overlay(t, guide[0], map[string]string{"terraform.yaml": guide[1]}), []string{"flux-system/my-root"}},
	} {
		t.Run(name, func(t *testing.T) {
			cluster.Apply(t, c.manifests)
			for _, resource := range c.resources {
				pod := runnerPod(t, cluster, resource)
				admit(t, cluster, pod).WantExit(t, 0, "created")
				harness.WantIn(t, pod, `"restartPolicy":"Always"`, `"secretName":`, `"TOKENBROKER_TARGETS"`, `"TOKENBROKER_INSTALL"`)
				if _, runner, _ := strings.Cut(pod, `"containers"`); strings.Contains(runner, "tokenbroker-secret") {
					t.Errorf("%s mounts the Secret in the runner", resource)
				}
			}
		})
	}
	cluster.Apply(t, platform.Render(t, "job"))
	admit(t, cluster, jobPod(t, cluster)).WantExit(t, 0, "created")
	// The policy is really in force.
	admit(t, cluster, strings.ReplaceAll(jobPod(t, cluster), `"ALL"`, `"KILL"`)).WantExit(t, 1, `violates PodSecurity "restricted`)
}
