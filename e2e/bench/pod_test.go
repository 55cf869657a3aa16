package bench_test

import (
	"errors"
	"net"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const (
	withoutSidecar = "- {op: remove, path: /spec/runnerPodTemplate}"
	withProbe      = `- {op: remove, path: /spec/runnerPodTemplate/spec/initContainers/0/lifecycle}
- op: add
  path: /spec/runnerPodTemplate/spec/initContainers/0/startupProbe
  value: {exec: {command: [/tokenbroker, ready, --wait, 10s]}, timeoutSeconds: 25, periodSeconds: 1}`
)

// trivialRoot is k8s-config with code that needs no provider.
func trivialRoot(p *platform.Platform, name, patch string) platform.Copy {
	return platform.Copy{
		Of: "roots/k8s", Name: name, Patch: patch, Token: p.Tokens["k8s-config"],
		Files: map[string]string{"main.tf": `resource "terraform_data" "a" {}`},
	}
}

// BenchmarkPodStart times a runner's pod on a real node, from the request that creates it to the runner's first instruction.
func BenchmarkPodStart(b *testing.B) {
	p := platform.Start(b, platform.Options{})
	start := func(name, patch string) func() float64 {
		manifest := p.Deploy(b, trivialRoot(p, name, patch)).Get(b).RunnerPod()
		return func() float64 {
			created := time.Now()
			runner := p.AwaitRunner(b, p.CreatePod(b, manifest))
			defer runner.Delete(b)
			return runner.Started.Sub(created).Seconds()
		}
	}
	times := medians(11, start("hook", ""), start("plain", withoutSidecar), start("probe", withProbe))
	var r report
	r.compare("From creating a pod to its runner's start, s", times[0], "no sidecar", times[1], atMost(2.5))
	r.compare("The same with a startup probe for the hook, s", times[2], "no sidecar", times[1], goal{})
	r.print(b, "tokenbroker")
}

// BenchmarkReconcile times the real tofu-controller.
func BenchmarkReconcile(b *testing.B) {
	p := platform.Start(b, platform.Options{Real: true})
	times := medians(9, reconciling(b, p, "hook", ""), reconciling(b, p, "plain", withoutSidecar), reconciling(b, p, "probe", withProbe))
	var r report
	r.compare("A trivial reconcile, s", times[0], "no sidecar", times[1], goal{})
	r.state("What the sidecar adds to it, s", times[0]-times[1], goal{})
	r.state("The same with a startup probe for the hook, s", times[2]-times[1], goal{})

	// Of the mistakes that fail a plan, this one takes longest to show.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Check(b, err)
	defer silent.Close()
	p.Publish(b, platform.IssuerHost, node.Site{URL: "https://" + silent.Addr().String()})
	root := p.Deploy(b, trivialRoot(p, "stranded", ""))
	start := time.Now()
	root.Reconcile(b).WantFailure(b, platform.IssuerHost)
	r.state("From a new root to its failed plan, with a silent issuer, s", time.Since(start).Seconds(), atMost(30))
	r.print(b, "tokenbroker")
}

// reconciling measures seconds from asking for a reconcile until the controller
// starts to delete the pod, which is the first thing that it does after the outcome.
func reconciling(b *testing.B, p *platform.Platform, name, patch string) func() float64 {
	root := p.Deploy(b, trivialRoot(p, name, patch))
	root.Reconcile(b).WantReady(b)
	root.Reconcile(b).WantReady(b)
	return func() float64 {
		start := time.Now()
		request := root.Request(b)
		harness.EventuallyWithin(b, 5*time.Minute, 50*time.Millisecond, "the end of the reconcile", func() error {
			if root.Pod().State(b).Metadata.DeletionTimestamp == "" {
				return errors.New("the pod is not being deleted")
			}
			return nil
		})
		took := time.Since(start)
		root.Await(b, "to rest", func(r platform.Resource) bool { return r.Status.LastHandledReconcileAt == request }).Ready().WantReady(b)
		root.Pod().AwaitGone(b)
		return took.Seconds()
	}
}
