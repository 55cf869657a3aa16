package hubnode_test

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

// outcome is that of a root's first reconcile, which the real controller begins by itself.
func (c cluster) outcome(t *testing.T, root platform.Root) platform.Condition {
	t.Helper()
	if !c.Real {
		return root.Reconcile(t)
	}
	return root.Await(t, "to be reconciled", func(r platform.Resource) bool {
		return r.Status.ObservedGeneration == r.Metadata.Generation && r.Ready().Status != "Unknown"
	}).Ready()
}

// moveRoot begins with a root that has a Secret of its own, and leaves its state in tofu-k8s.
func (c cluster) moveRoot(t *testing.T) {
	c.Secret(t, platform.Namespace, "k8s-config-token", "token", c.Tokens["k8s-config"])
	c.Secret(t, platform.Namespace, "k8s-config-vars", "greeting", "before")
	c.Apply(t, platform.Render(t, "roots/k8s"))
	c.outcome(t, c.Root(platform.Namespace, "k8s-config")).WantReady(t)
	c.follow(t, "delete terraform")
	harness.WantIn(t, c.Greeting(t), "before")
	// The controller removes its last pod some seconds after the resource, and may not once its rights are narrowed.
	c.Admin(t, "get", "pod", "k8s-config-tf-runner", "--namespace="+platform.Namespace).Run(t).WantExit(t, 1, "not found")
}

func (c cluster) narrowController(t *testing.T) {
	if c.Real {
		c.wantRights(t, "flux-system:tf-runner", map[string]bool{"get secrets --namespace=tokenbroker": true})
		c.follow(t, "controller/rbac.yaml")
		// The controller must also be able to start with these rights.
		c.Shell(`kubectl --namespace=flux-system delete pods --selector=app.kubernetes.io/name=tofu-controller
			kubectl --namespace=flux-system rollout status deployment/tofu-controller`).Output(t)
	} else {
		c.Apply(t, shipped(t, "controller/rbac.yaml"))
	}
	c.wantRights(t, "flux-system:tf-runner", map[string]bool{"get secrets --namespace=tokenbroker": false})
	c.wantRights(t, "flux-system:tofu-controller", map[string]bool{
		"list terraforms --all-namespaces": true, "create pods --namespace=tokenbroker": false, "create secrets --namespace=tokenbroker": false,
	})
}

// These stand in for the example code where its providers are not at hand.
var withoutProviders = map[string]string{
	"argocd/main.tf": `resource "terraform_data" "whoami" {
  provisioner "local-exec" {
    command = "wget -O - --header \"Authorization: Bearer $ARGOCD_AUTH_TOKEN\" http://$ARGOCD_SERVER/api/v1/session/userinfo | grep 'loggedIn.:true'"
  }
}`,
	"forgejo/main.tf": `resource "terraform_data" "repository" {
  provisioner "local-exec" {
    command = "wget -O - --header \"Authorization: token $FORGEJO_API_TOKEN\" --post-data name=team $FORGEJO_HOST/api/v1/user/repos"
  }
}`,
}

func (c cluster) threeRoots(t *testing.T) {
	code := platform.Examples(t)
	hasProviders := c.ArgoCD != nil && os.Getenv("TOFU_PROVIDERS") != ""
	for name, content := range withoutProviders {
		if !hasProviders {
			code[name] = content
		}
	}
	variables := map[string]string{"k8s": "greeting", "argocd": "project", "forgejo": "repository"}
	for root, variable := range variables {
		if root != "k8s" {
			create, _, _ := strings.Cut(guideBlock(t, "sh", "delete terraform"), "kubectl --namespace flux-system")
			c.Shell(strings.ReplaceAll(create, "tofu-k8s", "tofu-"+root)).Output(t)
		}
		c.Source(t, "tofu-"+root, "iac", code)
		c.Secret(t, "tofu-"+root, root+"-config-vars", variable, "team")
	}
	manifests := platform.Render(t, "hub/roots")
	if strings.Contains(manifests, "secretName") {
		t.Errorf("a root mounts a Secret:\n%s", manifests)
	}
	// The guide's own form of the first root gives the same objects.
	guide := platform.Overlay(t, guideBlock(t, "yaml", "components:"), map[string]string{"terraform.yaml": guideBlock(t, "yaml", "kind: Terraform")})
	harness.WantIn(t, manifests, strings.Split(guide, "---\n")...)
	c.Apply(t, manifests)
	for root := range variables {
		c.outcome(t, c.Root("tofu-"+root, root+"-config")).WantReady(t)
	}

	// Only a root that has its old state updates the ConfigMap, where another would create it.
	harness.WantIn(t, c.Greeting(t), "team")
	if user := c.AwaitAudit(t, "patch", "configmaps", "example").User; user.Username != "kanidm:tofu-k8s" {
		t.Errorf("%+v changed the ConfigMap", user)
	}
	c.Gitea.API().Call(t, http.MethodGet, "/api/v1/repos/tofu/team", "")
	if hasProviders {
		c.Admin(t, "get", "appproject", "team", "--namespace=argocd").Output(t)
	}
	for _, event := range c.Audit(t) {
		// At its start the controller probes a path that is no resource, and tries to delete
		// the certificates of runners that were in its own namespace. It needs neither.
		object := event.ObjectRef
		isNeedless := object.Resource == "" || event.Verb == "delete" && object.Namespace == platform.Namespace && strings.HasPrefix(object.Name, "terraform-runner.tls-")
		if event.User.Username == "system:serviceaccount:flux-system:tofu-controller" && event.ResponseStatus.Code == http.StatusForbidden && !isNeedless {
			t.Errorf("the controller may not %s %+v", event.Verb, object)
		}
	}
}
