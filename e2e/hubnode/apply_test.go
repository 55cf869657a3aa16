package hubnode_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// The apply waits for the test before and after its script, since the real controller deletes the pod at once.
const scriptedCode = `resource "terraform_data" "script" {
  provisioner "local-exec" {
    command = <<-END
      touch /tmp/waiting
      until [ -e /tmp/begin ]; do sleep 0.2; done
      sh ./script > /tmp/said 2>&1
      echo $? > /tmp/exit.new && mv /tmp/exit.new /tmp/exit
      until [ -e /tmp/end ]; do sleep 0.2; done
    END
  }
}`

// scriptedRoot is a resource that its user wrote, for an entry without a path.
const scriptedRoot = `apiVersion: infra.contrib.fluxcd.io/v1alpha2
kind: Terraform
metadata: {name: %[1]s, namespace: tofu-%[1]s, labels: {tokenbroker/sidecar: "true"}}
spec:
  interval: 1h
  approvePlan: auto
  sourceRef: {kind: GitRepository, name: iac}
  path: ./%[1]s
%[2]s`

// An apply is that of a root whose code runs a script of testdata.
type apply struct {
	root platform.Root
	// tmp leads from the test into the runner's /tmp.
	tmp string
	// finish lets the apply end, and returns once its pod is gone.
	finish func()
}

// startApply returns when the script is about to run.
func (c *cluster) startApply(t *testing.T, name, moreSpec string) apply {
	t.Helper()
	c.Apply(t, platform.Overlay(t, "resources: [root.yaml]\ncomponents: [deploy/hub/component]", map[string]string{"root.yaml": fmt.Sprintf(scriptedRoot, name, moreSpec)}))
	a := apply{root: c.Root("tofu-"+name, name)}
	awaitEnd := func() { a.root.Outcome(t).WantReady(t) }
	if c.Real {
		a.root.Pod().AwaitPhase(t, "Running")
	} else {
		runner := a.root.StartRunner(t)
		steps := runner.Exec(t, "tf-runner", "sh", "-ec", "cd /tmp; tf-runner init plan apply").Start(t)
		awaitEnd = func() {
			steps.AwaitLog(t, "Apply complete")
			runner.Delete(t)
		}
	}
	a.tmp = a.root.Pod().Volume(t, "temp")
	a.await(t, "waiting")
	a.finish = func() {
		harness.WriteFile(t, a.tmp, "end", "")
		awaitEnd()
		a.root.Pod().AwaitGone(t)
		a.root.Delete(t)
	}
	return a
}

// await returns a file of the runner's once it exists.
func (a apply) await(t *testing.T, name string) string {
	t.Helper()
	var content []byte
	node.Await(t, "the runner's file "+name, func() (err error) {
		content, err = os.ReadFile(filepath.Join(a.tmp, name))
		return err
	})
	return string(content)
}

func (a apply) awaitScript(t *testing.T) {
	t.Helper()
	if code := a.await(t, "exit"); code != "0\n" {
		t.Fatalf("the script ended with %s%s", code, a.await(t, "said"))
	}
}

func (c *cluster) curiousRoot(t *testing.T) {
	a := c.startApply(t, "curious", "")
	defer a.finish()
	testkit.Check(t, os.Chmod(harness.WriteFile(t, a.tmp, "kubectl", harness.ReadFile(t, harness.Tool(t, "kubectl"))), 0o755))
	harness.WriteFile(t, a.tmp, "begin", "")
	a.awaitScript(t)

	secrets := append(slices.Collect(maps.Values(c.Tokens)), c.keeperToken(t))
	for _, token := range secrets {
		// A Secret's data is in base64, and its last group depends on what follows the token.
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(token[:len(token)/3*3])))
	}
	harness.WantNowhere(t, a.tmp+"/found", secrets...)
	for file, want := range map[string]string{
		"own-secrets": "tokenbroker-hub-ca", "own-target": `"login":"tofu"`,
		"other-target": `no target is named "kubernetes"`,
		"all-secrets":  "cannot list", "hub-secrets": "cannot get", "other-state": "cannot get",
		"token-request": "cannot create", "other-pod": "cannot create",
	} {
		harness.WantIn(t, a.await(t, "found/"+file), want)
	}
	if mounts := a.await(t, "found/mounts"); strings.Contains(mounts, "tokenbroker") {
		t.Errorf("the runner can see:\n%s", mounts)
	}

	// The legacy token does stand for the runner, but not at the hub.
	legacy := a.await(t, "found/legacy-token")
	if user := harness.WhoAmI(t, harness.Kubectl(t, c.KubeconfigFor(t,
		legacy))); user.Username != "system:serviceaccount:tofu-curious:tf-runner" {
		t.Errorf("the legacy token is that of %+v", user)
	}
	// Even the token in the sidecar gets only this root's own target.
	sidecars := harness.ReadFile(t, strings.Replace(a.root.Pod().Volume(t, "tokenbroker-secret"), "empty-dir", "projected", 1)+"/token")
	for token, want := range map[string]string{legacy: "invalid_request", a.await(t, "found/own-token"): "invalid_request", sidecars: "invalid_target"} {
		reply := c.exchange(t, c.replicas(t)[0], token)
		harness.WantIn(t, reply.Body, `"error":"`+want)
		node.Await(t, "the refusal in the audit log", func() error {
			if !strings.Contains(c.Shell(refusals).Output(t), reply.Header.Get("X-Request-Id")) {
				return errors.New("no line has its ID")
			}
			return nil
		})
	}
}

// busyRoot mounts the pod's token in the runner too, so that its script can start new brokers.
func (c *cluster) busyRoot(t *testing.T) {
	a := c.startApply(t, "busy", "  runnerPodTemplate: {spec: {volumeMounts: [{name: tokenbroker-secret, mountPath: /hub}]}}")
	harness.WriteFile(t, a.tmp, "begin", "")
	a.awaitRequests(t)

	victim := c.replicas(t)[0]
	id := c.Admin(t, "get", "pod", victim.Name, "--namespace=tokenbroker", "--output=jsonpath={.status.containerStatuses[0].containerID}").Output(t)
	c.Inside(harness.Command{Path: "ctr", Args: []string{"--namespace=k8s.io", "tasks", "kill", "--signal=SIGKILL", strings.TrimPrefix(id, "containerd://")}}).Output(t)
	node.Await(t, "the replica to be restarted", func() error {
		if victim.State(t).Status.ContainerStatuses[0].RestartCount == 0 {
			return errors.New("it has not been")
		}
		return nil
	})
	c.Admin(t, "rollout", "status", "deployment/tokenbroker", "--namespace=tokenbroker").Output(t)
	a.awaitRequests(t)
	// A proxied request that the killed replica had taken dies with it. The script has one under way at most.
	lost := a.failures(t, "proxied")
	if len(lost) > 1 {
		t.Errorf("the kill failed these proxied requests: %q", lost)
	}

	old := c.replicas(t)
	// The new replicas must also start without one of their Secrets.
	c.edit(t, "    source:", "    secrets: [tokenbroker-tokens, missing]\n    source:")
	c.release(t).WantExit(t, 0)
	for _, replica := range old {
		replica.AwaitGone(t)
	}
	a.awaitRequests(t)
	harness.WriteFile(t, a.tmp, "stop", "")
	a.awaitScript(t)
	if failed := slices.Concat(a.failures(t, "new_token"), a.failures(t, "proxied")[len(lost):]); len(failed) > 0 {
		t.Errorf("these requests failed: %q", failed)
	}
	t.Logf("The apply made %d token requests and %d proxied ones, of which the kill lost %d.", a.successes(t, "new_token"), a.successes(t, "proxied"), len(lost))

	// Each replica has just accepted the pod's token when the pod goes.
	token, replicas := a.await(t, "pod-token"), c.replicas(t)
	for _, replica := range replicas {
		harness.WantIn(t, c.exchange(t, replica, token).Body, `"access_token":`)
	}
	if issued := strings.Count(replicas[0].Log(t, "tokenbroker")+replicas[1].Log(t, "tokenbroker"), `"route":"token"`); issued < 10 {
		t.Errorf("the new replicas saw only %d token requests, so the script used a cache", issued)
	}
	a.finish()
	gone := time.Now()
	harness.EventuallyWithin(t, 30*time.Second, 200*time.Millisecond, "a deleted pod's token to be refused", func() error {
		return errors.Join(c.answers(t, replicas[0], token, "invalid_request")(), c.answers(t, replicas[1], token, "invalid_request")())
	})
	t.Logf("The deleted pod's token was refused after %.0f s.", time.Since(gone).Seconds())
}

// awaitRequests waits until ten more requests of each kind have succeeded.
func (a apply) awaitRequests(t *testing.T) {
	t.Helper()
	for _, kind := range []string{"new_token", "proxied"} {
		want := a.successes(t, kind) + 10
		node.Await(t, "more of "+kind, func() error {
			if failed := a.failures(t, kind); len(failed) > 10 {
				t.Fatalf("requests keep failing: %q", failed)
			}
			if got := a.successes(t, kind); got < want {
				return fmt.Errorf("%d of %d", got, want)
			}
			return nil
		})
	}
}

func (a apply) successes(t *testing.T, kind string) int {
	return strings.Count(a.await(t, kind+".log"), "ok\n")
}

func (a apply) failures(t *testing.T, kind string) []string {
	return strings.Split(strings.ReplaceAll(a.await(t, kind+".log"), "ok\n", ""), "failed: ")[1:]
}
