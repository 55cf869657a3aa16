package platform

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// RunnerImage has what the stock one has: busybox, git, tini and OpenTofu. It
// also holds the providers, since the node cannot download them.
const RunnerImage = "registry.example.com/tf-runner:v1"

// Where the source controller does not run, the tests fill in the status of its resources, which have no schema here.
const sourceCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.source.toolkit.fluxcd.io}
spec:
  group: source.toolkit.fluxcd.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
`

func runnerImage(t testing.TB, options Options) node.Archive {
	t.Helper()
	image := node.Image{Name: RunnerImage, Shell: true, Entrypoint: []string{"/sbin/tini", "--", "tf-runner"}, Programs: map[string]string{
		"/sbin/tini": harness.Tool(t, "tini-static"), "/usr/local/bin/tofu": harness.Tool(t, "tofu"),
		"/usr/bin/git": "/usr/bin/git",
	}}
	for _, part := range []string{"remote-http", "remote-https", "submodule", "sh-setup", "sh-i18n"} {
		image.Programs["/usr/lib/git-core/git-"+part] = "/usr/lib/git-core/git-" + part
	}
	addProviders := func(registry, pattern string) {
		for _, provider := range testkit.Must(filepath.Glob(filepath.Join(registry, pattern, "*", "*", "terraform-provider-*"))) {
			image.Programs["/usr/local/share/terraform/plugins/registry.opentofu.org"+strings.TrimPrefix(provider, registry)] = provider
		}
	}
	for _, name := range append([]string{"kubernetes"}, options.Providers...) {
		addProviders(filepath.Join(harness.ToolsDir(), "plugins", "registry.terraform.io"), "hashicorp/"+name)
	}
	if !options.Real {
		image.Programs["/usr/local/bin/tf-runner"] = harness.Build(t, "e2e/internal/platform/runner")
		return image.Archive(t)
	}
	image.Programs["/usr/local/bin/tf-runner"] = os.Getenv("TOFU_RUNNER")
	if mirror := os.Getenv("TOFU_PROVIDERS"); mirror != "" {
		addProviders(filepath.Join(mirror, "registry.opentofu.org"), "*/*")
	}
	return image.Archive(t)
}

// InstallResources adds the kinds of Flux and tofu-controller to any cluster, and
// their namespace under the Pod Security level restricted.
func InstallResources(t testing.TB, cluster *harness.Cluster) {
	t.Helper()
	manifests := fmt.Sprintf(sourceCRD, "GitRepository", "gitrepositories") + fmt.Sprintf(sourceCRD, "Bucket", "buckets") +
		fmt.Sprintf(sourceCRD, "OCIRepository", "ocirepositories")
	installKinds(t, cluster, manifests)
}

func installKinds(t testing.TB, cluster *harness.Cluster, manifests string) {
	t.Helper()
	manifests += "apiVersion: v1\nkind: Namespace\nmetadata: {name: " + Namespace +
		", labels: {pod-security.kubernetes.io/enforce: restricted}}\n---\n"
	cluster.Apply(t, manifests+harness.ReadFile(t, harness.OptionalTool(t, "TERRAFORM_CRD")))
	cluster.Admin(t, "wait", "--for=condition=Established", "crd", "--all").AwaitSuccess(t)
}

// InstallRunnerAccount adds the ServiceAccount that the controller's chart would, with the least rights.
func InstallRunnerAccount(t testing.TB, cluster *harness.Cluster) {
	t.Helper()
	cluster.Admin(t, "apply", "--namespace", Namespace, "--filename",
		harness.RepoPath("deploy/namespaces/base/runner.yaml")).Output(t)
}

func (p *Platform) installController(t testing.TB) {
	t.Helper()
	if p.HasFlux {
		p.installFlux(t)
	} else {
		InstallResources(t, p.Cluster)
	}
	if !p.Real {
		InstallRunnerAccount(t, p.Cluster)
		return
	}
	p.Load(t, node.Image{
		Name: "registry.example.com/tofu-controller:v1", Entrypoint: []string{"/tofu-controller"},
		Programs: map[string]string{"/tofu-controller": os.Getenv("TOFU_CONTROLLER")},
	}.Archive(t))
	p.Helm(t, "install", "tofu-controller", os.Getenv("TOFU_CONTROLLER_CHART"), "--namespace", Namespace, "--skip-crds", "--wait", "--timeout=5m",
		"--set=image.repository=registry.example.com/tofu-controller,image.tag=v1",
		"--set=runner.image.repository=registry.example.com/tf-runner,runner.image.tag=v1",
		// These two would need parts of Flux that do not run.
		"--set=awsPackage.install=false,eventsAddress=").Output(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(p.Admin(t, "logs", "deployment/tofu-controller", "--namespace", Namespace, "--tail=15").Run(t).Stdout)
		}
	})
}

// Helm is helm as the cluster's administrator.
func (p *Platform) Helm(t testing.TB, args ...string) harness.Command {
	t.Helper()
	return harness.Command{Path: harness.Tool(t, "helm"), Args: args, Env: p.AdminEnv(), Limit: 6 * time.Minute}
}
