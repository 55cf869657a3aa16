package deploy_test

import (
	"errors"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A scenario is a subtest on a platform that others share.
type scenario struct {
	name string
	run  func(*testing.T, *platform.Platform)
}

func runOn(t *testing.T, p *platform.Platform, scenarios []scenario) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) { s.run(t, p) })
	}
}

// TestPods runs the pods that tofu-controller would make, with a stand-in for its runner.
func TestPods(t *testing.T) {
	runOn(t, platform.Start(t, platform.Options{Providers: []string{"vault"}}), append([]scenario{
		{"the five shipped roots", shippedRoots},
		{"k8s", kubernetesRoot},
		{"argocd", argoCDRoot},
		{"argocd without its proxy", argoCDRootWithoutProxy},
		{"forgejo", forgejoRoot},
		{"job", job},
		{"gateway", gatewayVariant},
		{"a root without a Kubernetes target cannot act as the runner", noKubernetesTarget},
		{"the guide's root", guideRoot},
		{"a root moves out of flux-system", moveRoot},
		{"doctor in a runner", doctorInRunner},
		{"the fleet's sidecar", fleetSidecar},
		{"the released manifest", releasedManifest},
		{"a proxy on the way out", httpsProxy},
		{"metrics", scrapedMetrics},
		{"a noexec volume", noexecVolume},
	}, mistakes...))
}

// trivial is code that needs no provider.
var trivial = map[string]string{"main.tf": `resource "terraform_data" "a" {}`}

// witness records what a process of OpenTofu can see, and then runs a script.
const witness = `resource "terraform_data" "witness" {
  provisioner "local-exec" { command = "set -e; env > environment; ls -R /var/run/secrets > secrets; . ./script" }
}`

const askArgoCD = `wget -O userinfo --header "Authorization: Bearer $ARGOCD_AUTH_TOKEN" "http://$ARGOCD_SERVER/api/v1/session/userinfo"`

// witnessed is a root's code that runs a script, beside more files.
func witnessed(script string, more map[string]string) map[string]string {
	files := map[string]string{"witness.tf": witness, "script": script + "\n"}
	maps.Copy(files, more)
	return files
}

// configMap is the example root for Kubernetes, writing a ConfigMap of another name.
func configMap(t *testing.T, name string) map[string]string {
	return map[string]string{
		"main.tf":          strings.Replace(harness.ReadFile(t, deployDir("iac/k8s/main.tf")), `= "example"`, `= "`+name+`"`, 1),
		"main.auto.tfvars": `greeting = "hello"`,
	}
}

// planThenApply uses two pods, and returns the second. Neither may show the API token to the runner.
func planThenApply(t *testing.T, root platform.Root, apiToken string) platform.Runner {
	t.Helper()
	take := func(runner platform.Runner, steps ...string) harness.Result {
		if runner.Tofu != "/run/tokenbroker/bin/terraform" {
			t.Errorf("when the runner started it found %s, not the wrapper", runner.Tofu)
		}
		result := runner.Take(t, steps...)
		harness.WriteFile(t, runner.Work, "logs", result.Stdout+result.Stderr+runner.Log(t, "tokenbroker"))
		harness.WantNowhere(t, runner.Work, apiToken)
		harness.WantNowhere(t, runner.Volume(t, "tokenbroker"), apiToken)
		return result
	}
	first := root.StartRunner(t)
	take(first, "init", "plan", "show").WantExit(t, 0, `"resource_changes"`)
	plan := harness.ReadFile(t, filepath.Join(first.Work, "tfplan"))
	first.Delete(t)

	second := root.StartRunner(t)
	t.Cleanup(func() { second.Delete(t) })
	harness.WriteFile(t, second.Work, "tfplan", plan)
	take(second, "init", "apply", "output", "state").WantExit(t, 0, "Apply complete", `"lineage"`)
	if secrets := harness.ReadFile(t, filepath.Join(second.Work, "secrets")); strings.Contains(secrets, "tokenbroker") {
		t.Errorf("the runner can see:\n%s", secrets)
	}
	return second
}

func wantWriter(t *testing.T, cluster *harness.Cluster, configMap, username string) {
	t.Helper()
	if user := cluster.AwaitAudit(t, "create", "configmaps", configMap).User; user.Username != username {
		t.Errorf("%+v wrote %s, want %s", user, configMap, username)
	}
}

func kubernetesRoot(t *testing.T, p *platform.Platform) {
	token, before := p.Tokens["k8s-config"], p.Issuer.Exchanges("kubernetes")
	planThenApply(t, p.Deploy(t, platform.Copy{Of: "roots/k8s", Name: "k8s", Token: token,
		Files: witnessed("", configMap(t, "two-pods"))}), token)
	wantWriter(t, p.Cluster, "two-pods", "kanidm:tofu-k8s")
	harness.WantIn(t, p.Admin(t, "get", "configmap", "two-pods", "--output=jsonpath={.data.greeting}").
		Output(t), "hello")
	if got := p.Issuer.Exchanges("kubernetes") - before; got != 2 {
		t.Errorf("two pods made %d exchanges", got)
	}
}

func argoCDRoot(t *testing.T, p *platform.Platform) {
	token := p.Tokens["argocd-config"]
	runner := planThenApply(t, p.Deploy(t, platform.Copy{Of: "roots/argocd", Name: "argocd", Token: token, Files: witnessed(askArgoCD, nil)}), token)
	harness.WantIn(t, harness.ReadFile(t, runner.Work+"/userinfo"), `"loggedIn":true`, `"groups":["admin"]`)
	harness.WantNowhere(t, runner.Work, p.ArgoStandIn.Tokens()...)
}

func argoCDRootWithoutProxy(t *testing.T, p *platform.Platform) {
	token := p.Tokens["argocd-config"]
	runner := planThenApply(t, p.Deploy(t, platform.Copy{
		Of: "roots/argocd", Name: "direct", Token: token,
		Settings: []string{"TOKENBROKER_TARGET_ARGOCD_PROXY_ADDR=none"},
		Files:    witnessed(`printf %s "$ARGOCD_AUTH_TOKEN" > token`, nil),
	}), token)
	claims, err := p.Issuer.Verify("argocd", harness.ReadFile(t, runner.Work+"/token"))
	testkit.Check(t, err)
	harness.WantIn(t, string(claims), `"argocd_role":["admin"]`, `"email":"tofu-argocd@example.com"`)
}

func forgejoRoot(t *testing.T, p *platform.Platform) {
	token := p.Tokens["forgejo-config"]
	runner := planThenApply(t, p.Deploy(t, platform.Copy{Of: "roots/forgejo", Name: "forgejo", Token: token, Files: witnessed(`
		wget -O created --header "Authorization: token $FORGEJO_API_TOKEN" --post-data 'name=iac&private=true&auto_init=true&readme=Default' "$FORGEJO_HOST/api/v1/user/repos"
		git clone https://git.example.com/tofu/iac.git`, nil)}), token)
	harness.WantIn(t, harness.ReadFile(t, runner.Work+"/iac/README.md"), "# iac")

	// init fetches private modules the same way.
	harness.WriteFile(t, runner.Work, "module.tf", `module "private" { source = "git::https://git.example.com/tofu/iac.git" }`)
	runner.Take(t, "init").WantExit(t, 0, "Downloading git::")
}

func job(t *testing.T, p *platform.Platform) {
	p.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: tofu}}")
	p.Admin(t, "create", "namespace", "tofu-state").Output(t)
	p.Secret(t, "tofu", "tofu-token", "token", p.Tokens["k8s-config"])
	p.Apply(t, platform.Render(t, "job"))
	var pods []node.Pod
	node.Await(t, "the Job's pod", func() error {
		if pods = p.Pods(t, "tofu", "job-name=tofu-apply"); len(pods) == 0 {
			return errors.New("there is none")
		}
		return nil
	})
	pods[0].AwaitPhase(t, "Succeeded")
	wantWriter(t, p.Cluster, "job-example", "kanidm:tofu-k8s")
	p.Admin(t, "get", "secret", "tfstate-default-job", "--namespace=tofu-state").Output(t)
	p.Admin(t, "get", "secret", "tofu-token", "--namespace=tofu", "--as=system:serviceaccount:tofu:tofu").Run(t).
		WantExit(t, 1, "Forbidden")
}

// The gateways and all behind them are apart from the platform's own services.
func gatewayVariant(t *testing.T, p *platform.Platform) {
	issuer := harness.StartIssuer(t)
	k8sToken, argoToken := issuer.Grant(harness.Writer, "kubernetes"), harness.GrantArgoAdmin(issuer)
	cluster, username := issuer.Site.StartClusterBehindGateway(t, k8sToken)
	argo := harness.StartArgoStandIn(t, issuer)
	publish := func(host, audience, upstream, caFile string) {
		url, gatewayCA := harness.StartGateway(t, issuer.Site, audience, upstream, caFile)
		p.Publish(t, host, node.Site{URL: url, CA: []byte(harness.ReadFile(t, gatewayCA))})
	}
	publish("kube-gateway.example.com", "kubernetes", cluster.URL, cluster.CAFile)
	publish("argocd-gateway.example.com", "argocd", argo.URL, argo.CAFile)

	p.Apply(t, platform.Render(t, "namespaces"))
	p.Secret(t, "tofu-k8s", "k8s-config-token", "token", k8sToken)
	p.Secret(t, "tofu-k8s", "k8s-config-vars", "greeting", "hello")
	p.Secret(t, "tofu-argocd", "argocd-config-token", "token", argoToken)
	p.Secret(t, "tofu-argocd", "argocd-config-vars", "project", "team")
	p.Source(t, "tofu-k8s", "iac", map[string]string{
		"k8s/main.tf": harness.ReadFile(t, deployDir("iac/k8s/main.tf")), "k8s/witness.tf": witness, "k8s/script": "",
	})
	p.Source(t, "tofu-argocd", "iac", map[string]string{"argocd/witness.tf": witness, "argocd/script": askArgoCD})
	// The states of the shipped roots are about other services.
	p.Admin(t, "delete", "secrets", "--all-namespaces",
		"--selector=tfstateSecretSuffix in (k8s-config, argocd-config)").Output(t)
	p.Apply(t, platform.Render(t, "variants/gateway"))

	planThenApply(t, p.Root("tofu-k8s", "k8s-config"), k8sToken)
	wantWriter(t, cluster, "example", username)
	runner := planThenApply(t, p.Root("tofu-argocd", "argocd-config"), argoToken)
	harness.WantIn(t, harness.ReadFile(t, runner.Work+"/userinfo"), `"loggedIn":true`)
}

func noKubernetesTarget(t *testing.T, p *platform.Platform) {
	outcome := p.Deploy(t, platform.Copy{Of: "roots/argocd", Name: "stray", Token: p.Tokens["argocd-config"], Files: configMap(t, "stray")}).Reconcile(t)
	harness.WantIn(t, outcome.Message, `provider "kubernetes" at main.tf`, "chooses no cluster")
}
