// Package deploy_test applies what deploy/ ships, and plays the pods that it describes.
package deploy_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

func deployDir(name string) string { return harness.RepoPath("deploy", name) }

func kustomize(t *testing.T, dir string) string {
	t.Helper()
	return harness.Command{Path: harness.Tool(t, "kustomize"), Args: []string{"build", dir}}.Output(t)
}

// overlay builds a kustomization that, like a user's, lies outside deploy/. In it, ./deploy/ leads there.
func overlay(t *testing.T, kustomization string, files map[string]string) string {
	t.Helper()
	dir := filepath.Dir(harness.TempFile(t, "kustomization.yaml", kustomization))
	testkit.Check(t, os.CopyFS(filepath.Join(dir, "deploy"), os.DirFS(deployDir("."))))
	for name, content := range files {
		harness.WriteFile(t, dir, name, content)
	}
	return kustomize(t, dir)
}

// The real Terraform CRD checks its resources. Flux's GitRepository has only this stand-in.
const prerequisites = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gitrepositories.source.toolkit.fluxcd.io}
spec:
  group: source.toolkit.fluxcd.io
  scope: Namespaced
  names: {kind: GitRepository, plural: gitrepositories}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: v1
kind: Namespace
metadata: {name: flux-system, labels: {pod-security.kubernetes.io/enforce: restricted}}
`

func installController(t *testing.T, cluster *harness.Cluster) {
	t.Helper()
	cluster.Apply(t, harness.ReadFile(t, harness.OptionalTool(t, "TERRAFORM_CRD")))
	cluster.Apply(t, prerequisites)
	cluster.Admin(t, "wait", "--for=condition=Established", "crd", "--all").AwaitSuccess(t)
	cluster.Admin(t, "apply", "--namespace=flux-system", "--filename", deployDir("variants/isolated/tenant/runner.yaml")).Output(t)
}

// runnerPod is the pod that tofu-controller 0.16.5 makes of a resource's template, as JSON.
func runnerPod(t *testing.T, cluster *harness.Cluster, namespace, name string) string {
	t.Helper()
	template := harness.Decode[struct{ Env, VolumeMounts, Volumes, InitContainers json.RawMessage }](t,
		cluster.Admin(t, "get", "terraform", name, "--namespace", namespace, "--output=jsonpath={.spec.runnerPodTemplate.spec}").Output(t))
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "%s-tf-runner", "namespace": %q}, "spec": {
		"serviceAccountName": "tf-runner", "initContainers": %s,
		"volumes": [{"name": "temp", "emptyDir": {}}, {"name": "home", "emptyDir": {}}, %s,
		"containers": [{"name": "tf-runner", "image": "tf-runner", "env": %s,
			"volumeMounts": [{"name": "temp", "mountPath": "/tmp"}, {"name": "home", "mountPath": "/home/runner"}, %s,
			"securityContext": {"runAsUser": 65532, "runAsNonRoot": true, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false,
				"capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}}]}}`,
		name, namespace, template.InitContainers, template.Volumes[1:], template.Env, template.VolumeMounts[1:])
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
	installController(t, cluster)
	guide := harness.GuideBlocks(t, "tofu-controller.md", "yaml")
	roots := []string{"flux-system/k8s-config", "flux-system/argocd-config", "flux-system/forgejo-config"}
	for name, c := range map[string]struct {
		manifests string
		resources []string
	}{
		"roots":    {kustomize(t, deployDir("roots")), roots},
		"gateway":  {kustomize(t, deployDir("variants/gateway")), roots[:2]},
		"isolated": {kustomize(t, deployDir("variants/isolated")), []string{"tofu-k8s/k8s-config", "tofu-argocd/argocd-config", "tofu-forgejo/forgejo-config"}},
		"metrics":  {overlay(t, "resources: [deploy/roots]\ncomponents: [deploy/monitoring/metrics]", nil), roots},
		"guide":    {overlay(t, guide[0], map[string]string{"terraform.yaml": guide[1]}), []string{"flux-system/my-root"}},
	} {
		t.Run(name, func(t *testing.T) {
			cluster.Apply(t, c.manifests)
			for _, resource := range c.resources {
				pod := runnerPod(t, cluster, path.Dir(resource), path.Base(resource))
				admit(t, cluster, pod).WantExit(t, 0, "created")
				harness.WantIn(t, pod, `"restartPolicy":"Always"`, `"secretName":`, `"TOKENBROKER_TARGETS"`, `"TOKENBROKER_INSTALL"`)
				runner := harness.Decode[podManifest](t, pod).Spec.Containers[0]
				if slices.ContainsFunc(runner.VolumeMounts, func(m mount) bool { return m.Name == "tokenbroker-secret" }) {
					t.Errorf("%s mounts the Secret in the runner", resource)
				}
			}
		})
	}
	cluster.Apply(t, kustomize(t, deployDir("job")))
	admit(t, cluster, jobPod(t, cluster)).WantExit(t, 0, "created")
	// The policy is really in force.
	admit(t, cluster, strings.ReplaceAll(jobPod(t, cluster), `"ALL"`, `"KILL"`)).WantExit(t, 1, `violates PodSecurity "restricted`)
}
