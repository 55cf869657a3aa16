package deploy_test

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// TestController runs the Terraform resources under the real tofu-controller.
func TestController(t *testing.T) {
	runOn(t, platform.Start(t, platform.Options{Real: true, Providers: []string{"vault"}}), append([]scenario{
		{"the five shipped roots", shippedRoots},
		{"the guide's root", guideRoot},
		{"a root moves out of flux-system", moveRoot},
		{"approval, drift, rotation and destroy", lifeOfARoot},
		{"the released manifest", releasedManifest},
		{"an image that cannot be pulled", missingImage},
		{"retries never end", retriesNeverEnd},
	}, append(mistakes, scenario{"narrowed rights, and runners found by name", narrowedController})...))
}

// needRealServices skips a test of the example roots that conda-forge has no provider for.
func needRealServices(t *testing.T) {
	t.Helper()
	harness.OptionalTool(t, "ARGOCD")
	harness.OptionalTool(t, "TOFU_PROVIDERS")
}

func settled(r platform.Resource) bool {
	return r.Status.ObservedGeneration == r.Metadata.Generation && r.Ready().Status != "Unknown"
}

func ready(r platform.Resource) bool { return settled(r) && r.Ready().Status == "True" }

func lifeOfARoot(t *testing.T, p *platform.Platform) {
	// Kanidm honours the end of a compact token at once, and that of an ordinary one after five minutes.
	first := p.Directory.NewAPIToken("tofu-k8s", devissuer.APITokenOptions{Label: "first", Compact: true})
	root := p.Deploy(t, platform.Copy{Of: "roots/k8s", Name: "life", Token: first, Files: configMap(t, "life"), Patch: `
- {op: remove, path: /spec/approvePlan}
- {op: add, path: /spec/destroyResourcesOnDeletion, value: true}`})
	greeting := p.Admin(t, "get", "configmap", "life", "--ignore-not-found", "--output=jsonpath={.data.greeting}")
	want := func(when, value string) {
		t.Helper()
		if got := greeting.Output(t); got != value {
			t.Fatalf("%s the ConfigMap says %q, want %q", when, got, value)
		}
	}

	plan := root.Await(t, "to wait for approval", func(r platform.Resource) bool { return r.Status.Plan.Pending != "" }).Status.Plan.Pending
	root.Pod().AwaitGone(t)
	want("before the approval", "")
	root.Patch(t, `{"spec": {"approvePlan": "`+plan+`"}}`)
	root.Await(t, "to be applied", settled).Ready().WantReady(t)
	want("after the approval", "hello")

	root.Patch(t, `{"spec": {"approvePlan": "auto"}}`)
	root.Reconcile(t).WantReady(t)
	root.Pod().AwaitGone(t)

	p.Secret(t, platform.Namespace, "life-token", "token", p.Directory.NewAPIToken("tofu-k8s", devissuer.APITokenOptions{Label: "second"}))
	p.Directory.Revoke(first)
	p.Admin(t, "patch", "configmap", "life", "--patch", `{"data": {"greeting": "tampered"}}`).Output(t)
	root.Reconcile(t).WantReady(t)
	if root.Get(t).Status.LastDriftDetectedAt == "" {
		t.Error("the controller saw no drift")
	}
	want("after the drift", "hello")

	root.Delete(t)
	want("after the deletion", "")
	if user := p.AwaitAudit(t, "delete", "configmaps", "life").User; user.Username != "kanidm:tofu-k8s" {
		t.Errorf("%+v deleted the ConfigMap", user)
	}
}

// The controller waits for the runner of this pod, whatever happens to the resource. The guide has the way out.
func missingImage(t *testing.T, p *platform.Platform) {
	right := platform.Copy{Of: "roots/k8s", Name: "imageless", Token: p.Tokens["k8s-config"], Files: trivial}
	wrong := right
	wrong.Patch = "- {op: replace, path: /spec/runnerPodTemplate/spec/initContainers/0/image, value: 'registry.example.com/tokenbroker:absent'}"
	root := p.Deploy(t, wrong)
	node.Await(t, "the pull to fail", func() error {
		if shown := shell(t, p, "kubectl get pods --namespace flux-system"); !regexp.MustCompile(`imageless-tf-runner .*Init:(ErrImagePull|ImagePullBackOff)`).MatchString(shown) {
			return errors.New(shown)
		}
		return nil
	})
	if got := root.Get(t).Ready(); got.Status != "Unknown" || got.Message != "Initializing" {
		t.Errorf("the guide gives another symptom than %+v", got)
	}
	p.Deploy(t, right)
	shell(t, p, guideCommandFor(t, root, "set image"))
	root.Await(t, "to recover", ready)
}

// With ExponentialBackoff, the controller's sum overflows at the 30th failure, and it plans no retry.
func retriesNeverEnd(t *testing.T, p *platform.Platform) {
	root := p.Deploy(t, platform.Copy{Of: "roots/k8s", Name: "hopeless", Files: trivial})
	defer root.Patch(t, `{"spec": {"suspend": true}}`)
	root.Await(t, "to fail", settled)
	root.Pod().AwaitGone(t)
	p.Admin(t, "patch", "terraform", root.Name, "--namespace", root.Namespace, "--subresource=status", "--type=merge",
		`--patch={"status": {"reconciliationFailures": 29}}`).Output(t)
	root.Await(t, "to retry", func(r platform.Resource) bool { return r.Status.ReconciliationFailures > 30 })

	root.Patch(t, `{"spec": {"retryInterval": "1h"}}`)
	root.Await(t, "to rest", settled)
	root.Pod().AwaitGone(t)
	p.Secret(t, platform.Namespace, "hopeless-token", "token", p.Tokens["k8s-config"])
	shell(t, p, guideCommandFor(t, root, "requestedAt"))
	root.Await(t, "to recover", ready)
}

// The controller has only the chart's rights for the whole cluster, so the root's namespace must give it the rest.
// This leaves it unable to run a root in flux-system.
func narrowedController(t *testing.T, p *platform.Platform) {
	p.Apply(t, p.Helm(t, "template", "tokenbroker", deployDir("hub/chart"), "--show-only=templates/controller.yaml",
		"--values="+harness.TempFile(t, "values.yaml", platform.ChartValues(t))).Output(t))
	p.Helm(t, "upgrade", "tofu-controller", os.Getenv("TOFU_CONTROLLER_CHART"), "--namespace", platform.Namespace,
		"--wait",
		"--reuse-values", "--values", deployDir("hub/controller/values.yaml"), "--set=usePodSubdomainResolution=true").
		Output(t)
	root := p.Root("tofu-k8s", "k8s-config")
	p.Apply(t, platform.Render(t, "namespaces/k8s"))
	p.Source(t, root.Namespace, "iac", map[string]string{"k8s/main.tf": trivial["main.tf"]})
	p.Secret(t, root.Namespace, "k8s-config-token", "token", p.Tokens["k8s-config"])
	p.Secret(t, root.Namespace, "k8s-config-vars", "greeting", "hello")
	p.Apply(t, platform.Render(t, "roots/k8s"))
	root.AwaitReady(t)
	harness.WantIn(t, p.Admin(t, "get", "deployment/tofu-controller", "--namespace", platform.Namespace,
		"--output=yaml").Output(t),
		"--use-pod-subdomain-resolution=true")
}

// TestLongPause outlasts a token, and any limit on idle connections. ARGOCD_PAUSE is its length, such as 16m.
func TestLongPause(t *testing.T) {
	pause, err := time.ParseDuration(os.Getenv("ARGOCD_PAUSE"))
	if err != nil {
		t.Skip("ARGOCD_PAUSE is not a duration")
	}
	needRealServices(t)
	p := platform.Start(t, platform.Options{Real: true})
	example := harness.ReadFile(t, deployDir("iac/argocd/main.tf"))
	_, project, _ := strings.Cut(example, `resource "argocd_project" "example" {`)
	root := p.Deploy(t, platform.Copy{Of: "roots/argocd", Name: "pause", Token: p.Tokens["argocd-config"], Files: map[string]string{
		"main.tf": example, "main.auto.tfvars": `project = "before"`,
		"pause.tf": fmt.Sprintf(`resource "terraform_data" "pause" {
  depends_on = [argocd_project.example]
  provisioner "local-exec" { command = "sleep %.0f" }
}

resource "argocd_project" "after" {
  depends_on = [terraform_data.pause]%s`, pause.Seconds(), strings.ReplaceAll(project, "var.project", `"after"`)),
	}})
	// The first outcome counts: a second try would start after the pause.
	root.AwaitWithin(t, pause+5*time.Minute, "to be applied", settled).Ready().WantReady(t)
	created := func(project string) time.Time {
		stamp := p.Admin(t, "get", "appproject", project, "--namespace=argocd", "--output=jsonpath={.metadata.creationTimestamp}").Output(t)
		return testkit.Must(time.Parse(time.RFC3339, stamp))
	}
	if gap := created("after").Sub(created("before")); gap < pause {
		t.Errorf("the projects were made %v apart, want %v", gap, pause)
	}
}
