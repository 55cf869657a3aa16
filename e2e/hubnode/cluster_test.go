package hubnode_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A cluster is a platform, and the folder of the user who follows the guide on it.
type cluster struct {
	*platform.Platform
	harness.Workspace

	vault *harness.Vault
	// code is the content of the roots' repository, and hasCode holds the namespaces whose source has been given it.
	code    map[string]string
	hasCode map[string]bool
}

// configMapCode is the example for Kubernetes, with its variable's value, writing a ConfigMap of another name.
func configMapCode(t *testing.T, folder string) map[string]string {
	return map[string]string{
		folder + "/main.tf": strings.Replace(platform.Examples(t)["k8s/main.tf"], `= "example"`,
			`= "`+folder+`"`, 1),
		folder + "/main.auto.tfvars": `greeting = "hello"`,
	}
}

func newCluster(t *testing.T, options platform.Options) *cluster {
	t.Helper()
	p := platform.Start(t, options)
	c := &cluster{Platform: p, vault: p.StartVault(t), code: p.RunnableExamples(t), hasCode: map[string]bool{}}
	c.AddKanidmAdmin(t)
	for _, folder := range []string{"dns", "moved", "released"} {
		maps.Copy(c.code, configMapCode(t, folder))
	}
	for _, name := range []string{"curious", "busy"} {
		c.code[name+"/main.tf"], c.code[name+"/script"] = scriptedCode, harness.ReadFile(t, "testdata/"+name+".sh")
	}

	chart := os.Getenv("TOFU_CONTROLLER_CHART")
	if !c.Real {
		// As in a real cluster, the runner in the controller's namespace has only the rights that this chart gives it.
		c.Admin(t, "delete", "rolebinding", "tf-runner", "--namespace", platform.Namespace).Output(t)
		chart = testkit.Must(filepath.Abs("testdata/controller"))
		c.Helm(t, "install", "tofu-controller", chart, "--namespace", platform.Namespace).Output(t)
	}
	c.Workspace = harness.NewWorkspace(t, append(c.AdminEnv(), "CHART="+chart)...)
	if c.HasFlux {
		c.Push(t, "tokenbroker", c.Dir, false, platform.ChartVersion(t))
		code := harness.TempDir(t)
		for name, content := range c.code {
			harness.WriteFile(t, code, name, content)
		}
		c.Push(t, "iac", code, true)
		c.Shell("kubectl --namespace flux-system create secret generic iac --from-literal username=tofu --from-literal password=" +
			c.Gitea.NewToken(t, "read:repository")).Output(t)
	}
	c.setUpKeeper(t)
	return c
}

// setUpKeeper does what the guide to Kanidm does, with its script if Kanidm is real.
func (c *cluster) setUpKeeper(t *testing.T) {
	t.Helper()
	for _, name := range []string{"tofu-dns", "tofu-k8s-reader"} {
		c.Directory.AddAccount(devissuer.Account{Name: name, Groups: harness.Writer.Groups})
	}
	if c.Kanidm == nil {
		first := c.Issuer.AddKeeper("tokenbroker", "tofu-k8s", "tofu-argocd", "tofu-vault", "tofu-dns",
			"tofu-k8s-reader")
		c.Env = append(c.Env, "BASH_FUNC_kanidm%%=() { echo 'Success: This token will only be displayed ONCE'; echo "+first+"; }")
		return
	}
	c.Env = append(c.Env, "HOME="+harness.TempDir(t),
		"BASH_FUNC_kanidm%%=() { "+harness.OptionalTool(t, "KANIDM")+` "$@"; }`,
		"KANIDM_URL="+c.Kanidm.Site.URL, "KANIDM_CA_PATH="+c.Kanidm.Site.CAFile, "KANIDM_PASSWORD="+c.Kanidm.Password)
	c.Shell(`kanidm login --name idm_admin
		bash deploy/trust/kanidm/setup.sh
		for account in tofu-dns tofu-k8s-reader; do
			kanidm service-account update $account --entry-managed-by tokenbroker_managers
		done`).Output(t)
}

// follow runs the guide's commands that hold some words.
func (c *cluster) follow(t *testing.T, words string) harness.Result {
	t.Helper()
	return c.Shell(guideBlock(t, "sh", words)).Run(t)
}

// copyRelease starts the user's file afresh, with the addresses of this platform's forge.
func (c *cluster) copyRelease(t *testing.T) {
	t.Helper()
	harness.WriteFile(t, c.Dir, "tokenbroker.yaml", strings.ReplaceAll(shipped(t, "release.yaml"), "/infra/", "/tofu/"))
	if c.HasFlux {
		c.edit(t, "  values:", guideBlock(t, "yaml", "valuesFrom")+"  values:")
		c.edit(t, "{branch: master}", "{branch: master}, secretRef: {name: iac}")
	}
}

func (c *cluster) file(t *testing.T) string {
	return harness.ReadFile(t, filepath.Join(c.Dir, "tokenbroker.yaml"))
}

// edit replaces some text in the user's file.
func (c *cluster) edit(t *testing.T, old, text string) {
	t.Helper()
	harness.WantIn(t, c.file(t), old)
	harness.WriteFile(t, c.Dir, "tokenbroker.yaml", strings.Replace(c.file(t), old, text, 1))
}

// addEntries appends to the user's file, which ends with the roots.
func (c *cluster) addEntries(t *testing.T, entries string) {
	t.Helper()
	harness.WriteFile(t, c.Dir, "tokenbroker.yaml", c.file(t)+entries)
}

// release installs or upgrades the chart from the user's file, and waits for success.
func (c *cluster) release(t *testing.T) harness.Result {
	t.Helper()
	if c.HasFlux {
		return c.follow(t, "wait helmrelease")
	}
	result := c.follow(t, "helm upgrade --install")
	sources := c.Admin(t, "get", "gitrepositories", "--all-namespaces", "--field-selector=metadata.name=iac",
		"--output=jsonpath={.items[*].metadata.namespace}")
	for namespace := range strings.FieldsSeq(sources.Output(t)) {
		if !c.hasCode[namespace] {
			c.hasCode[namespace] = true
			c.Source(t, namespace, "iac", c.code)
		}
	}
	return result
}

// failedRelease is release for a file that must fail with some words. It gives a hook ten seconds.
func (c *cluster) failedRelease(t *testing.T, words string) {
	t.Helper()
	if !c.HasFlux {
		c.Shell(strings.TrimSpace(guideBlock(t, "sh", "helm upgrade --install"))+" --timeout 10s").Run(t).
			WantExit(t, 1, words)
		return
	}
	c.Shell(`sed 's/^  interval: 10m/&\n  timeout: 10s/' tokenbroker.yaml | kubectl apply --server-side --filename -`).
		Output(t)
	node.Await(t, "the HelmRelease to fail", func() error {
		const path = "/apis/helm.toolkit.fluxcd.io/v2/namespaces/flux-system/helmreleases/tokenbroker"
		ready := harness.Decode[platform.Resource](t, c.AdminAPI().Call(t, http.MethodGet, path, "")).Ready()
		if ready.Status != "False" || !strings.Contains(ready.Message, words) {
			return fmt.Errorf("%+v", ready)
		}
		return nil
	})
}

func (c *cluster) removeRelease(t *testing.T) {
	t.Helper()
	if c.HasFlux {
		c.Shell("kubectl delete --filename tokenbroker.yaml").Output(t)
	} else {
		c.Helm(t, "uninstall", "tokenbroker", "--namespace=tokenbroker").Output(t)
	}
	node.Await(t, "the hub to be gone", func() error {
		if len(c.replicas(t)) > 0 {
			return errors.New("it has pods")
		}
		return nil
	})
}

// entry is the root that an entry without a namespace makes.
func (c *cluster) entry(name string) platform.Root { return c.Root("tofu-"+name, name) }

func (c *cluster) examples() (roots []platform.Root) {
	for example := range platform.Variables {
		roots = append(roots, c.entry(example+"-config"))
	}
	return roots
}

// keeperToken is the one in the hub's state.
func (c *cluster) keeperToken(t *testing.T) string {
	t.Helper()
	secret := c.AdminAPI().Call(t, http.MethodGet, "/api/v1/namespaces/tokenbroker/secrets/tokenbroker-state", "")
	token := regexp.MustCompile(`eyJ[\w.-]+`).
		Find(harness.Decode[struct{ Data map[string][]byte }](t, secret).Data["state.json"])
	if token == nil {
		t.Fatal("the state holds no token")
	}
	return string(token)
}
