package deploy_test

import (
	"errors"
	"fmt"
	"net/http"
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
		{"the shipped roots", shippedRoots},
		{"vault", vaultRoot},
		{"kanidm", kanidmRoot},
		{"the isolated variant", isolatedVariant},
		{"approval, drift, rotation and destroy", lifeOfARoot},
		{"the released manifest", releasedManifest},
		{"an image that cannot be pulled", missingImage},
		{"retries slow down", retriesSlowDown},
	}, mistakes...))
}

// needRealServices skips a test of the example roots that conda-forge has no provider for.
func needRealServices(t *testing.T) {
	t.Helper()
	harness.OptionalTool(t, "ARGOCD")
	harness.OptionalTool(t, "TOFU_PROVIDERS")
}

// deployExamples applies a folder with the three roots, each of which gets the same value for its variable.
func deployExamples(t *testing.T, p *platform.Platform, folder string, namespaceOf func(root string) string, value string) {
	t.Helper()
	variables := map[string]string{"k8s": "greeting", "argocd": "project", "forgejo": "repository"}
	for root, variable := range variables {
		namespace, name := namespaceOf(root), root+"-config"
		if namespace != platform.Namespace {
			p.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}")
			p.Source(t, namespace, "iac", platform.Examples(t))
		}
		p.Secret(t, namespace, name+"-token", "token", p.Tokens[name])
		p.Secret(t, namespace, name+"-vars", variable, value)
	}
	p.Apply(t, platform.Render(t, folder))
	for root := range variables {
		p.Root(namespaceOf(root), root+"-config").Await(t, "to be planned and applied", settled).Ready().WantReady(t)
	}

	if got := p.Greeting(t); got != value {
		t.Errorf("the ConfigMap says %q, want %q", got, value)
	}
	p.Admin(t, "get", "appproject", value, "--namespace=argocd").Output(t)
	p.Gitea.API().Call(t, http.MethodGet, "/api/v1/repos/tofu/"+value, "")

	// Another set of the roots writes the same ConfigMap.
	for root := range variables {
		p.Root(namespaceOf(root), root+"-config").Patch(t, `{"spec": {"suspend": true}}`)
	}
	p.Admin(t, "delete", "configmap", "example").Output(t)
}

func settled(r platform.Resource) bool {
	return r.Status.ObservedGeneration == r.Metadata.Generation && r.Ready().Status != "Unknown"
}

func ready(r platform.Resource) bool { return settled(r) && r.Ready().Status == "True" }

func shippedRoots(t *testing.T, p *platform.Platform) {
	needRealServices(t)
	deployExamples(t, p, "roots", func(string) string { return platform.Namespace }, "team")
	wantWriter(t, p.Cluster, "example", "kanidm:tofu-k8s")
	harness.WantIn(t, p.ArgoCD.Server.Log(), "tofu-argocd@example.com created project")
}

func isolatedVariant(t *testing.T, p *platform.Platform) {
	needRealServices(t)
	deployExamples(t, p, "variants/isolated", func(root string) string { return "tofu-" + root }, "tenant")
	mayRead := p.Admin(t, "auth", "can-i", "get", "secrets", "--as=system:serviceaccount:tofu-k8s:tf-runner")
	mayRead.With("--namespace=tofu-k8s").Run(t).WantExit(t, 0, "yes")
	mayRead.With("--namespace=tofu-argocd").Run(t).WantExit(t, 1, "no")
}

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
	shell(t, p, strings.ReplaceAll(guideCommand(t, "set image"), "my-root", root.Name))
	root.Await(t, "to recover", ready)
}

func retriesSlowDown(t *testing.T, p *platform.Platform) {
	root := p.Deploy(t, platform.Copy{Of: "roots/k8s", Name: "hopeless", Files: trivial})
	defer root.Patch(t, `{"spec": {"suspend": true}}`)
	awaitDelay := func(delay string) {
		t.Helper()
		planned := regexp.MustCompile(`retry after ` + delay + `\..*"name":"hopeless"`)
		node.Await(t, "a retry after "+delay, func() error {
			if !planned.MatchString(p.Pods(t, platform.Namespace, "app.kubernetes.io/name=tofu-controller")[0].Log(t, "tofu-controller")) {
				return errors.New("it is not in the controller's log")
			}
			return nil
		})
		root.Pod().AwaitGone(t)
	}
	failFor := func(nth int) {
		t.Helper()
		root.Await(t, "to rest", settled)
		p.Admin(t, "patch", "terraform", root.Name, "--namespace", root.Namespace, "--subresource=status", "--type=merge",
			fmt.Sprintf(`--patch={"status": {"reconciliationFailures": %d}}`, nth-1)).Output(t)
		root.Request(t)
	}
	awaitDelay("30s")
	awaitDelay("1m0s")
	failFor(29)
	awaitDelay("30m0s")
	// The controller's sum overflows here, and it plans no retry. The guide warns of that.
	failFor(30)
	awaitDelay(`-\w+`)
	p.Secret(t, platform.Namespace, "hopeless-token", "token", p.Tokens["k8s-config"])
	shell(t, p, strings.ReplaceAll(guideCommand(t, "requestedAt"), "my-root", root.Name))
	root.Await(t, "to recover", ready)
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
