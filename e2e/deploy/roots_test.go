package deploy_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const askArgoCD = `curl -fsS -H "Authorization: Bearer $ARGOCD_AUTH_TOKEN" "http://$ARGOCD_SERVER/api/v1/session/userinfo" > userinfo`

func TestRoots(t *testing.T) {
	issuer := harness.StartIssuer(t)
	k8sToken, argoToken := issuer.Grant(harness.Writer, "kubernetes"), harness.GrantArgoAdmin(issuer)
	cluster, argo, gitea := issuer.Site.StartCluster(t), harness.StartArgoStandIn(t, issuer), harness.StartGitea(t)
	n := newNode(t, cluster, issuer.Site, []string{argo.CAFile}, "https://argocd.example.com", argo.URL, "https://git.example.com", gitea.URL)
	cluster.Apply(t, kustomize(t, deployDir("roots")))

	t.Run("k8s", func(t *testing.T) {
		n.root(t, "k8s-config", k8sToken, example(t, "k8s", `greeting = "hello"`)).planThenApply(t)
		if user := cluster.AwaitAudit(t, "create", "configmaps", "example").User; user.Username != "kanidm:tofu-k8s" || cluster.Greeting(t) != "hello" {
			t.Errorf("%+v wrote %q", user, cluster.Greeting(t))
		}
		if got := issuer.Exchanges("kubernetes"); got != 2 {
			t.Errorf("two pods made %d exchanges", got)
		}
	})

	t.Run("argocd", func(t *testing.T) {
		r := n.root(t, "argocd-config", argoToken, map[string]string{"script": askArgoCD})
		result, work := r.reconcile(t, "init", "plan", "apply")
		result.WantExit(t, 0)
		harness.WantIn(t, harness.ReadFile(t, work+"/userinfo"), `"username":"tofu-argocd","groups":["admin"]`)
		harness.WantNowhere(t, work, argo.Tokens()...)
		if got := issuer.Exchanges("argocd"); got != 1 {
			t.Errorf("init, plan and apply made %d exchanges", got)
		}
	})

	t.Run("argocd without its proxy", func(t *testing.T) {
		r := n.root(t, "argocd-config", argoToken, map[string]string{"script": `printf %s "$ARGOCD_AUTH_TOKEN" > token`})
		r.pod = strings.Replace(r.pod, "127.0.0.1:8701", "", 1)
		claims, err := issuer.Verify("argocd", harness.ReadFile(t, r.planThenApply(t)+"/token"))
		testkit.Check(t, err)
		harness.WantIn(t, string(claims), `"argocd_role":["admin"]`)
	})

	t.Run("forgejo", func(t *testing.T) {
		work := n.root(t, "forgejo-config", shippedForgejoToken(t, gitea), map[string]string{"script": `
			curl -fsS -H "Authorization: token $FORGEJO_API_TOKEN" "$FORGEJO_HOST/api/v1/user/repos" -d name=iac -d private=true -d auto_init=true -d readme=Default
			git clone ` + gitea.URL + `/tofu/iac.git`}).planThenApply(t)
		harness.WantIn(t, harness.ReadFile(t, work+"/iac/README.md"), "# iac")

		// init fetches private modules the same way.
		module := map[string]string{"main.tf": `module "private" { source = "git::` + gitea.URL + `/tofu/iac.git" }`}
		result, _ := n.root(t, "forgejo-config", gitea.Token, module).reconcile(t, "init")
		result.WantExit(t, 0, "Downloading git::")
	})

	t.Run("job", func(t *testing.T) {
		cluster.Apply(t, kustomize(t, deployDir("job")))
		cluster.Admin(t, "create", "secret", "generic", "tofu-token", "--namespace=tofu", "--from-literal=token="+k8sToken).Output(t)
		p := n.start(t, jobPod(t, cluster))
		tofu := p.manifest.Spec.Containers[0]
		p.main(t, "").With(tofu.Command...).With(tofu.Args...).Output(t)
		if user := cluster.AwaitAudit(t, "create", "configmaps", "job-example").User; user.Username != "kanidm:tofu-k8s" {
			t.Errorf("the Job acted as %+v", user)
		}
	})

	t.Run("a root without a Kubernetes target cannot act as the runner", func(t *testing.T) {
		result, _ := n.root(t, "argocd-config", argoToken, example(t, "k8s", `greeting = "stray"`)).reconcile(t, "init", "plan", "apply")
		result.WantExit(t, 1, "no-kubernetes-target", "exit code 4")
	})

	t.Run("revoked token", func(t *testing.T) {
		issuer.Revoke(k8sToken)
		r := n.root(t, "k8s-config", k8sToken, example(t, "k8s", `greeting = "hello"`))
		result, _ := r.reconcile(t, "init", "output", "plan")
		harness.WantIn(t, result.Stderr, "step plan: exit status 6", "Kanidm refused the API token", "kanidm service-account api-token generate")

		cluster.Admin(t, "delete", "secret", "k8s-config-token", "--namespace=flux-system").Output(t)
		result, _ = r.reconcile(t, "init", "plan")
		harness.WantIn(t, result.Stderr, "step plan", "does not exist", "check the Secret's name and key")
	})
}

// shippedForgejoToken has only the scopes that the guide asks for.
func shippedForgejoToken(t *testing.T, gitea *harness.Gitea) string {
	return gitea.NewToken(t, harness.Decode[struct{ Scopes []string }](t, harness.ReadFile(t, deployDir("trust/forgejo/token.json"))).Scopes...)
}

func TestGatewayVariant(t *testing.T) {
	issuer := harness.StartIssuer(t)
	k8sToken, argoToken := issuer.Grant(harness.Writer, "kubernetes"), harness.GrantArgoAdmin(issuer)
	cluster, username := issuer.Site.StartClusterBehindGateway(t, k8sToken)
	argo := harness.StartArgoStandIn(t, issuer)
	k8sGateway, k8sCA := harness.StartGateway(t, issuer.Site, "kubernetes", cluster.URL, cluster.CAFile)
	argoGateway, argoCA := harness.StartGateway(t, issuer.Site, "argocd", argo.URL, argo.CAFile)
	n := newNode(t, cluster, issuer.Site, []string{k8sCA, argoCA}, "https://kube-gateway.example.com", k8sGateway, "https://argocd-gateway.example.com", argoGateway)
	cluster.Apply(t, kustomize(t, deployDir("variants/gateway")))

	n.root(t, "k8s-config", k8sToken, example(t, "k8s", `greeting = "hello"`)).planThenApply(t)
	if user := cluster.AwaitAudit(t, "create", "configmaps", "example").User; user.Username != username {
		t.Errorf("OpenTofu acted as %+v", user)
	}
	work := n.root(t, "argocd-config", argoToken, map[string]string{"script": askArgoCD}).planThenApply(t)
	harness.WantIn(t, harness.ReadFile(t, work+"/userinfo"), `"loggedIn":true`)
}

// The example roots as shipped, with their own providers, which conda-forge lacks.
func TestRootsWithRealProviders(t *testing.T) {
	harness.OptionalTool(t, "TOFU_PROVIDERS")
	kanidm := harness.StartKanidm(t, harness.OptionalTool(t, "KANIDMD"))
	k8sToken, argoToken := kanidm.Grant(harness.Writer, "kubernetes"), harness.GrantArgoAdmin(kanidm)
	cluster, gitea := kanidm.Site.StartCluster(t), harness.StartGitea(t)
	argo := harness.StartArgoCD(t, cluster, kanidm.Site)
	n := newNode(t, cluster, kanidm.Site, []string{argo.CAFile}, "https://argocd.example.com", argo.URL, "https://git.example.com", gitea.URL)
	cluster.Apply(t, kustomize(t, deployDir("roots")))

	n.root(t, "k8s-config", k8sToken, example(t, "k8s", `greeting = "hello"`)).planThenApply(t)
	harness.WantIn(t, cluster.Greeting(t), "hello")
	n.root(t, "argocd-config", argoToken, example(t, "argocd", `project = "team"`)).planThenApply(t)
	cluster.Admin(t, "get", "appproject", "team", "--namespace=argocd").Output(t)
	n.root(t, "forgejo-config", shippedForgejoToken(t, gitea), example(t, "forgejo", `repository = "team"`)).planThenApply(t)
	gitea.API().Call(t, http.MethodGet, "/api/v1/repos/tofu/team", "")
}
