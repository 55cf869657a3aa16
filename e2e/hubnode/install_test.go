package hubnode_test

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func (c *cluster) install(t *testing.T) {
	c.copyRelease(t)
	c.Shell("tokenbroker check tokenbroker.yaml").Run(t).WantExit(t, 0)
	c.release(t).WantExit(t, 0)
	if got := len(c.replicas(t)); got != 2 {
		t.Errorf("%d replicas run", got)
	}
	c.wantRights(t, "tokenbroker:tokenbroker", map[string]bool{
		"create tokenreviews": true, "patch secrets/tokenbroker-state --namespace=tokenbroker": true,
		"get secrets/tokenbroker-tokens --namespace=tokenbroker": false, "list secrets --namespace=tokenbroker": false,
		"create secrets --namespace=tokenbroker": false, "get secrets --namespace=tofu-k8s-config": false,
	})
	for _, root := range c.examples() {
		if c.hubCA(t, root.Namespace) != c.hubCA(t, "tokenbroker") {
			t.Errorf("%s has another CA", root.Namespace)
		}
	}
	c.entry("k8s-config").Outcome(t).WantFailure(t, "keeper")
}

func (c *cluster) defaultRights(t *testing.T) {
	for _, command := range []string{"tokenbroker doctor", "hub adopt"} {
		result := c.follow(t, command)
		if result.ExitCode == 0 {
			t.Errorf("%s passed", command)
		}
		harness.WantIn(t, result.Stdout+result.Stderr, "flux-system/tf-runner")
		t.Log(result.Stdout, result.Stderr)
	}
}

func (c *cluster) narrowController(t *testing.T) {
	c.follow(t, "controller/values.yaml").WantExit(t, 0)
	if c.Real {
		// The controller must also be able to start with these rights.
		c.Shell(`kubectl --namespace=flux-system delete pods --selector=app.kubernetes.io/name=tofu-controller
			kubectl --namespace=flux-system rollout status deployment/tofu-controller`).Output(t)
	}
	c.wantRights(t, "flux-system:tf-runner", map[string]bool{"get secrets --namespace=tokenbroker": false})
	c.wantRights(t, "flux-system:tofu-controller", map[string]bool{
		"list terraforms --all-namespaces": true, "create pods --namespace=tofu-k8s-config": true,
		"create pods --namespace=tokenbroker": false, "create secrets --namespace=tokenbroker": false,
		"create terraforms --namespace=tofu-k8s-config": false,
	})
	c.follow(t, "tokenbroker doctor").WantExit(t, 0, "hub adopt")
}

func (c *cluster) fiveRoots(t *testing.T) {
	c.follow(t, "hub adopt").WantExit(t, 0)
	// Kanidm takes a destroyed token for five minutes more, so only its list can tell.
	if c.Kanidm != nil {
		if listed := c.Kanidm.API().Call(t, http.MethodGet, "/v1/service_account/tokenbroker/_api_token",
			""); strings.Count(listed, `"first"`) > 1 {
			t.Errorf("besides the one that was refused, Kanidm lists the token that was given: %s", listed)
		}
	} else if !c.Issuer.Made("tokenbroker")[0].Destroyed {
		t.Error("the token that was given is alive")
	}

	// The second run must replace one token, and keep the other.
	harness.WriteFile(t, c.Dir, "tofu-kanidm.token", c.Tokens["kanidm-config"]+"\n")
	harness.WriteFile(t, c.Dir, "forgejo.token", "stale")
	c.follow(t, "tokenbroker-tokens").WantExit(t, 0)
	harness.WriteFile(t, c.Dir, "forgejo.token", c.Tokens["forgejo-config"]+"\n")
	c.Shell(strings.Replace(guideBlock(t, "sh", "tokenbroker-tokens"), "tofu-kanidm.token ", "", 1)).Output(t)
	c.hurry(t)
	for _, replica := range c.replicas(t) {
		replica.Exec(t, "tokenbroker", "tokenbroker", "doctor").AwaitSuccess(t)
	}

	if c.Real {
		c.follow(t, "wait terraforms").WantExit(t, 0)
	}
	for _, root := range c.examples() {
		root.AwaitReady(t)
	}
	c.WantExamplesApplied(t, c.vault, "hello", "team")
	doctor := c.follow(t, "tokenbroker doctor")
	doctor.WantExit(t, 0, "tofu-k8s", "tofu-argocd", "tofu-vault", "forgejo-config", "kanidm-config")
	t.Log(doctor.Stdout)
}

// addRoots adds the guide's root, the one that left flux-system, and two for the later steps.
func (c *cluster) addRoots(t *testing.T) {
	before := c.replicas(t)
	c.addEntries(t, guideBlock(t, "yaml", "dns-config")+movedEntry+`      curious: {targets: [forgejo]}
      busy: {account: tofu-k8s, targets: [kubernetes, forgejo]}
`)
	c.release(t).WantExit(t, 0)
	c.awaitGrant(t, c.podToken(t, "tofu-busy", "busy-tf-runner"))
	c.hubCA(t, "tofu-dns-config")
	c.entry("dns-config").AwaitReady(t)
	if user := c.AwaitAudit(t, "create", "configmaps", "dns").User; user.Username != "kanidm:tofu-dns" {
		t.Errorf("%+v wrote the ConfigMap", user)
	}
	c.hubCA(t, "tofu-moved")
	c.entry("moved").WantNoChanges(t)

	if !slices.Equal(c.replicas(t), before) {
		t.Error("the hub has other pods")
	}
	for _, replica := range before {
		if restarts := replica.State(t).Status.ContainerStatuses[0].RestartCount; restarts > 0 {
			t.Errorf("%s was restarted %d times", replica.Name, restarts)
		}
	}
	// The alerts read only what a hub has.
	var metrics string
	for _, replica := range before {
		metrics += c.send(t, replica, "9090", testkit.Must(http.NewRequest(http.MethodGet, "http://hub/metrics",
			nil))).Body
	}
	for _, name := range regexp.MustCompile(`tokenbroker_\w+`).FindAllString(shipped(t, "chart/rules.yaml"), -1) {
		if !strings.Contains(metrics, name) {
			t.Errorf("the hub has no metric %s", name)
		}
	}
}

// planner copies a root as the branch planner does: the same spec in the same namespace, under another name.
func (c *cluster) planner(t *testing.T) {
	c.Shell(`kubectl --namespace tofu-k8s-config get terraform k8s-config --output json |
		jq '.metadata |= {name: "k8s-config-pr-1", namespace} | del(.status, .spec.approvePlan) |
			.spec += {planOnly: true, backendConfig: {secretSuffix: "k8s-config", inClusterConfig: true}}' |
		kubectl create --filename -`).Output(t)
	planner := c.Root("tofu-k8s-config", "k8s-config-pr-1")
	planner.Outcome(t).WantFailure(t, "grant")
	planner.Delete(t)
	token := c.podToken(t, planner.Namespace, "k8s-config-pr-2-tf-runner")
	harness.WantIn(t, c.exchange(t, c.replicas(t)[0], token).Body, "invalid_target")

	grant := strings.ReplaceAll("\n"+guideBlock(t, "yaml", "-pr-"), "\n", "\n          ")
	c.edit(t, "    settings:\n", "    controller: {branchPlanner: true}\n    settings:\n      hub:\n        grants:"+grant+"\n")
	c.release(t).WantExit(t, 0)
	c.awaitGrant(t, token)
	issued := harness.Decode[struct {
		Token string `json:"access_token"`
	}](t, c.exchange(t, c.replicas(t)[0], token).Body).Token
	if user := harness.WhoAmI(t, harness.Kubectl(t,
		c.KubeconfigFor(t, issued))); user.Username != "kanidm:tofu-k8s-reader" {
		t.Errorf("the planner acts as %+v", user)
	}
	c.wantRights(t, "flux-system:tofu-controller",
		map[string]bool{"create terraforms --namespace=tofu-k8s-config": true})
}

// These are the commands for the audit log. The first saves it, and the others query it.
const (
	hubLog   = `kubectl --namespace tokenbroker logs --selector app.kubernetes.io/name=tokenbroker --tail=-1`
	saveLog  = hubLog + ` | jq -c 'select(.audit)' >> audit.log`
	whoUsed  = `sort -u audit.log | jq -r 'select(.msg == "granted" and .target) | [.subject, .target, .account] | @tsv' | sort | uniq -c`
	refusals = hubLog + ` | jq -c 'select(.msg == "refused")'`
)

func (c *cluster) auditLog(t *testing.T) {
	c.entry("k8s-config").Reconcile(t).WantReady(t)
	once := c.Shell(saveLog + "\n" + whoUsed).Output(t)
	harness.WantIn(t, once, "tofu-k8s-config:tf-runner\tkubernetes\ttofu-k8s\n")
	if twice := c.Shell("cp audit.log copy; cat copy >> audit.log\n" + whoUsed).Output(t); twice != once {
		t.Errorf("lines that were saved twice count twice:\n%s", twice)
	}
}

func (c *cluster) wantNothingForbidden(t *testing.T) {
	for _, event := range c.Audit(t) {
		// At its start the controller probes a path that is no resource, and tries to delete
		// the certificates of runners that were in its own namespace. It needs neither.
		object := event.ObjectRef
		isNeedless := object.Resource == "" ||
			event.Verb == "delete" && object.Namespace == platform.Namespace &&
				strings.HasPrefix(object.Name, "terraform-runner.tls-")
		isController := event.User.Username == "system:serviceaccount:flux-system:tofu-controller"
		if isController && event.ResponseStatus.Code == http.StatusForbidden && !isNeedless {
			t.Errorf("the controller may not %s %+v", event.Verb, object)
		}
	}
}
