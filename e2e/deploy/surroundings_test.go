package deploy_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Its plain `serve` and its startup probe must work with today's image.
func releasedManifest(t *testing.T, p *platform.Platform) {
	p.Secret(t, platform.Namespace, "released-token", "token", p.Tokens["k8s-config"])
	p.Secret(t, platform.Namespace, "released-vars", "greeting", "hello")
	p.Source(t, platform.Namespace, "released", map[string]string{"k8s/main.tf": configMap(t, "released")["main.tf"]})
	p.Apply(t, harness.ReadFile(t, "testdata/released.yaml"))
	p.Root(platform.Namespace, "released").Reconcile(t).WantReady(t)
	wantWriter(t, p.Cluster, "released", "kanidm:tofu-k8s")
}

// The sidecar gets the variables that the guide lists.
func httpsProxy(t *testing.T, p *platform.Platform) {
	var tunnelled sync.Map
	proxy := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tunnelled.Store(r.Host, true)
		testkit.Tunnel(w, func() (net.Conn, error) { return p.Dial(context.Background(), "tcp", r.Host) })
	})}
	listener := p.Listen(t, "10.99.0.2:3128")
	go func() { _ = proxy.Serve(listener) }()
	defer proxy.Close()

	root := platform.Copy{Of: "roots/k8s", Name: "proxied", Token: p.Tokens["k8s-config"], Files: trivial}
	for _, variable := range regexp.MustCompile(`name: (\w+), value: "(.*)"`).FindAllStringSubmatch(guideBlock(t, "yaml", "HTTPS_PROXY"), -1) {
		root.Settings = append(root.Settings, variable[1]+"="+variable[2])
	}
	p.Deploy(t, root).Reconcile(t).WantReady(t)
	if _, used := tunnelled.Load(platform.IssuerHost + ":443"); !used {
		t.Error("the exchange did not go through the proxy")
	}
}

// The node enforces no NetworkPolicy, so this shows only that the policy is valid, and selects the pod and its port.
func scrapedMetrics(t *testing.T, p *platform.Platform) {
	p.Apply(t, platform.Render(t, "namespaces/forgejo"))
	p.Secret(t, "tofu-forgejo", "forgejo-config-token", "token", p.Tokens["forgejo-config"])
	p.Apply(t, platform.Overlay(t, "resources: [deploy/roots/forgejo]\ncomponents: [deploy/monitoring/metrics]", nil))
	runner := p.AwaitRunner(t, p.CreatePod(t, p.Root("tofu-forgejo", "forgejo-config").Get(t).RunnerPod()))
	defer runner.Delete(t)

	harness.WantIn(t, platform.Render(t, "monitoring"), "kind: NetworkPolicy")
	policy := harness.Decode[struct {
		Spec struct {
			PodSelector struct{ MatchLabels map[string]string }
			Ingress     []struct{ Ports []struct{ Port json.Number } }
		}
	}](t, p.Admin(t, "create", "--dry-run=server", "--output=json", "--filename",
		deployDir("monitoring/policy/networkpolicy.yaml")).Output(t)).Spec
	for label, value := range policy.PodSelector.MatchLabels {
		if !slices.Contains(p.Pods(t, "tofu-forgejo", label+"="+value), runner.Pod) {
			t.Errorf("the pod lacks the label %s=%s", label, value)
		}
	}
	addr := harness.FreeAddr(t)
	p.Forward(t, addr, runner.State(t).Status.PodIP+":"+policy.Ingress[0].Ports[0].Port.String())
	harness.WantIn(t, harness.API{URL: "http://" + addr}.Call(t, http.MethodGet, "/metrics", ""), `tokenbroker_token_expiry_timestamp_seconds{target="forgejo"}`)
}

// No manifest can ask for noexec, so the node lends a folder, in a namespace that allows it.
// The mount is writable, because runc drops noexec when it makes one read-only.
func noexecVolume(t *testing.T, p *platform.Platform) {
	p.Inside(harness.Command{Path: "mount", Args: []string{"--mkdir", "--types=tmpfs", "--options=noexec", "tmpfs", "/run/noexec"}}).Output(t)
	p.Secret(t, "default", "noexec-token", "token", p.Tokens["k8s-config"])
	pod := p.Deploy(t, platform.Copy{Of: "roots/k8s", Name: "noexec", Patch: `
- {op: replace, path: /spec/runnerPodTemplate/spec/volumes/1, value: {name: tokenbroker, hostPath: {path: /run/noexec}}}
- {op: remove, path: /spec/runnerPodTemplate/spec/volumeMounts/0/readOnly}
- {op: add, path: /spec/serviceAccountName, value: default}`}).Get(t).RunnerPod()
	runner := p.AwaitRunner(t, p.CreatePod(t, strings.Replace(pod, platform.Namespace, "default", 1)))
	defer runner.Delete(t)
	if runner.Tofu != "/usr/local/bin/tofu" {
		t.Errorf("the runner found %s on a noexec volume", runner.Tofu)
	}
	harness.WantIn(t, runner.Log(t, "tokenbroker"), "noexec")
	doctor := runner.Exec(t, "tokenbroker", "/tokenbroker", "doctor").Run(t)
	harness.WantIn(t, doctor.Stdout+doctor.Stderr, "noexec")
}
