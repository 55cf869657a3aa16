package hubnode_test

import (
	"maps"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

// releasedSetup is what the guide of the chart's version 0.1.0 had its users run.
const releasedSetup = `kubectl create namespace tokenbroker
kubectl --namespace tokenbroker create secret generic tokenbroker-tokens --from-file=tofu-k8s.token
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -keyout tls.key -out ca.crt \
  -subj /CN=tokenbroker -addext subjectAltName=DNS:tokenbroker.tokenbroker.svc
kubectl --namespace tokenbroker create secret tls tokenbroker-tls --cert=ca.crt --key=tls.key
helm install tokenbroker ./released --namespace tokenbroker --wait
kubectl create namespace tofu-k8s
kubectl --namespace tofu-k8s create configmap tokenbroker-hub-ca --from-file=ca.crt
kubectl --namespace tofu-k8s create secret generic k8s-config-vars --from-literal greeting=hello
`

const releasedEntry = `    roots:
      k8s-config:
        path: ./released
        targets: [kubernetes]
        spec: {approvePlan: auto, varsFrom: [{kind: Secret, name: k8s-config-vars}]}
`

// upgradeReleased begins with the released chart and one root that kustomize made, and leaves no hub.
func (c *cluster) upgradeReleased(t *testing.T) {
	harness.WriteFile(t, c.Dir, "tofu-k8s.token", c.Tokens["k8s-config"])
	harness.WriteFile(t, c.Dir, "released/Chart.yaml", "{apiVersion: v2, name: tokenbroker, version: 0.1.0}")
	harness.WriteFile(t, c.Dir, "released/templates/all.yaml", harness.ReadFile(t, "testdata/released-hub.yaml"))
	harness.WriteFile(t, c.Dir, "root.yaml", strings.NewReplacer(
		"./k8s", "./released", "/infra/iac.git", "/tofu/iac.git\n  secretRef: {name: iac}",
	).Replace(harness.ReadFile(t, "testdata/released-root.yaml")))
	c.Shell(releasedSetup + "kubectl apply --filename root.yaml").Output(t)
	root := c.Root("tofu-k8s", "k8s-config")
	if c.HasFlux {
		c.Shell(`kubectl --namespace flux-system get secret iac --output json | jq '.metadata |= {name}' |
			kubectl --namespace tofu-k8s create --filename -`).Output(t)
	} else {
		c.Source(t, root.Namespace, "iac", c.code)
		c.hasCode[root.Namespace] = true
	}
	root.AwaitReady(t)
	states := root.States(t)

	c.copyRelease(t)
	head, _, _ := strings.Cut(c.file(t), "    settings:")
	settings := regexp.MustCompile(`(?s)settings:.*?\n  hub:`).
		FindString(harness.ReadFile(t, "testdata/released-values.yaml"))
	settings = strings.ReplaceAll("\n"+strings.TrimSuffix(settings, "\n  hub:"), "\n", "\n    ")
	harness.WriteFile(t, c.Dir, "tokenbroker.yaml", head+settings+"\n"+releasedEntry)
	c.failedRelease(t, "Name that as its namespace")
	c.addEntries(t, "        namespace: tofu-k8s\n")
	c.release(t).WantExit(t, 0)
	root.AwaitReady(t)
	root.WantStates(t, states)
	harness.WantIn(t, c.Admin(t, "get", "terraform", root.Name, "--namespace", root.Namespace, "--output=yaml").
		Output(t),
		"meta.helm.sh/release-name: tokenbroker", "tokenbroker:"+platform.ChartVersion(t))
	harness.WantIn(t, c.hubCA(t, root.Namespace), harness.ReadFile(t, c.Dir+"/ca.crt"))

	c.removeRelease(t)
	root.AwaitGone(t)
	root.WantStates(t, states)
	c.Admin(t, "delete", "secrets", "tokenbroker-tls", "tokenbroker-tokens", "--namespace=tokenbroker").Output(t)
}

const movedEntry = `      moved:
        path: ./moved
        account: tofu-k8s
        targets: [kubernetes]
        spec: {approvePlan: auto, workspace: prod, varsFrom: [{kind: Secret, name: moved-vars}]}
`

// moveRoot begins with a root that has its own API token, and leaves its state in tofu-moved. addRoots goes on from there.
func (c *cluster) moveRoot(t *testing.T) {
	c.Secret(t, platform.Namespace, "moved-token", "token", c.Tokens["k8s-config"])
	c.Secret(t, platform.Namespace, "moved-vars", "greeting", "hello")
	if c.HasFlux {
		c.Apply(t, `{apiVersion: source.toolkit.fluxcd.io/v1, kind: GitRepository, metadata: {name: moved, namespace: flux-system},
			spec: {interval: 1h, url: "https://git.example.com/tofu/iac.git", secretRef: {name: iac}}}`)
	} else {
		c.Source(t, platform.Namespace, "moved", c.code)
	}
	c.Apply(t, platform.Copy{Of: "roots/k8s", Name: "moved", Patch: `
- {op: add, path: /spec/path, value: ./moved}
- {op: add, path: /spec/workspace, value: prod}
- {op: add, path: /spec/varsFrom, value: [{kind: Secret, name: moved-vars}]}
- {op: add, path: /spec/destroyResourcesOnDeletion, value: true}`}.Render(t))
	old := c.Root(platform.Namespace, "moved")
	old.AwaitReady(t)
	states := old.States(t)

	// Added too early, the entry would start with no state. The chart's message has the command.
	const move = "deploy/move-root.sh moved flux-system tofu-moved"
	c.addEntries(t, movedEntry)
	c.failedRelease(t, move)
	c.edit(t, movedEntry, "")
	c.release(t).WantExit(t, 0)
	c.Shell(move).Output(t)
	c.entry("moved").WantStates(t, states)
	c.Admin(t, "get", "configmap", "moved").Output(t)
	old.Pod().AwaitGone(t)
}

func (c *cluster) states(t *testing.T) map[platform.Root]map[string]string {
	states := map[platform.Root]map[string]string{}
	for _, root := range c.examples() {
		states[root] = root.States(t)
	}
	return states
}

func (c *cluster) failedUpgrade(t *testing.T) {
	generations := func() map[string]int {
		byName := map[string]int{}
		for _, root := range c.examples() {
			byName[root.Name] = root.Get(t).Metadata.Generation
		}
		return byName
	}
	states, before := c.states(t), generations()
	c.Admin(t, "create", "namespace", "shop").Output(t)
	c.Admin(t, "create", "deployment", "shop", "--namespace=shop", "--image=none:v1", "--replicas=0").Output(t)
	for _, mistake := range []struct{ right, wrong, words string }{
		{"example.com/tokenbroker}", "example.com/tokenbroker, tag: absent}", "pre-upgrade hooks failed"},
		{"      argocd-config:", "      argo-config:", "Keep the old name"},
		{"curious: {", "curious: {namespace: shop, ", "holds the Deployment shop"},
	} {
		c.edit(t, mistake.right, mistake.wrong)
		c.failedRelease(t, mistake.words)
		c.edit(t, mistake.wrong, mistake.right)
	}
	c.release(t).WantExit(t, 0)
	if after := generations(); !maps.Equal(after, before) {
		t.Errorf("the roots' generations went from %v to %v", before, after)
	}
	for root, want := range states {
		root.WantStates(t, want)
	}
	c.entry("k8s-config").Reconcile(t).WantReady(t)
}

func (c *cluster) removeRoot(t *testing.T) {
	root, entry := c.entry("dns-config"), guideBlock(t, "yaml", "dns-config")
	states := root.States(t)
	c.edit(t, entry, "")
	if c.Real {
		// Meanwhile another root destroys what it manages, as the guide says.
		c.edit(t, "workspace: prod,", "workspace: prod, destroy: true,")
	}
	c.release(t).WantExit(t, 0)
	root.AwaitGone(t)
	root.WantStates(t, states)
	c.Admin(t, "get", "configmap", "dns").Output(t)
	if c.Real {
		c.Admin(t, "wait", "configmap/moved", "--for=delete", "--timeout=3m").Output(t)
	}
	t.Run("the grant goes", func(t *testing.T) {
		root.Pod().AwaitGone(t)
		token := c.podToken(t, root.Namespace, root.Pod().Name)
		c.hurry(t)
		for _, replica := range c.replicas(t) {
			node.Await(t, "the refusal", c.answers(t, replica, token, "invalid_target"))
		}
	})

	c.addEntries(t, entry)
	c.release(t).WantExit(t, 0)
	c.hurry(t)
	c.hubCA(t, root.Namespace)
	if !c.Real {
		t.Run("the grant returns", func(t *testing.T) {
			c.awaitGrant(t,
				c.podToken(t, root.Namespace, root.Pod().Name))
		})
	}
	root.WantNoChanges(t)
}

func (c *cluster) uninstall(t *testing.T) {
	states, token, ca := c.states(t), c.keeperToken(t), c.hubCA(t, "tokenbroker")
	c.removeRelease(t)
	for root, want := range states {
		root.AwaitGone(t)
		root.WantStates(t, want)
	}
	c.entry("dns-config").AwaitGone(t)
	c.entry("moved").AwaitGone(t)
	harness.WantIn(t, c.Greeting(t), "hello")

	c.release(t).WantExit(t, 0)
	if c.keeperToken(t) != token || c.hubCA(t, "tofu-k8s-config") != ca {
		t.Error("the hub has another state")
	}
	c.entry("k8s-config").WantNoChanges(t)
}
