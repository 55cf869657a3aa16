package node

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const echoService = `apiVersion: apps/v1
kind: Deployment
metadata: {name: echo}
spec:
  replicas: 2
  selector: {matchLabels: {app: echo}}
  template:
    metadata: {labels: {app: echo}}
    spec:
      containers:
        - {name: main, image: "` + Busybox + `", command: [httpd, -f, -p, "8080", -h, /etc]}
---
apiVersion: v1
kind: Service
metadata: {name: echo}
spec: {selector: {app: echo}, ports: [{port: 80, targetPort: 8080}]}
`

// hostState is what the kubelet and containerd change on a machine where they run in the usual way.
func hostState(t *testing.T) string {
	state := harness.ReadFile(t, "/etc/hosts")
	for _, setting := range []string{"vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops", "kernel/hostname", "net/ipv4/ip_forward"} {
		state += harness.ReadFile(t, "/proc/sys/"+setting)
	}
	for _, path := range []string{"/var/lib/kubelet", "/var/lib/cni", "/var/log/pods", "/run/containerd", "/opt/containerd", "/sys/class/net/pods0", "/sys/fs/cgroup/pids/kubepods"} {
		_, err := os.Stat(path)
		state += fmt.Sprintln(path, err == nil)
	}
	return state
}

func TestNodeRunsPodsAndLeavesNothingBehind(t *testing.T) {
	Require(t)
	before := hostState(t)
	var leftovers []string
	t.Run("while it runs", func(t *testing.T) {
		site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "this is ", r.Host) }))
		defer site.Close()
		n := Start(t, Options{Sites: map[string]Site{"site.example.com": {URL: site.URL}}})
		leftovers = append(strings.Fields(harness.ReadFile(t, n.dir+"/cgroups")), n.dir, n.Path("/"))
		n.Load(t, Image{Name: "registry.example.com/curl:v1", Shell: true, Programs: map[string]string{"/usr/bin/curl": "/usr/bin/curl"}}.Archive(t))
		n.Apply(t, echoService)
		client := n.CreatePod(t, `{"metadata": {"name": "client", "namespace": "default"},
			"spec": {"containers": [{"name": "main", "image": "registry.example.com/curl:v1", "command": ["sleep", "1000"]}]}}`)
		client.AwaitPhase(t, "Running")

		curl := client.Exec(t, "main", "curl", "--fail", "--silent", "--show-error", "--max-time", "10")
		curl.With("http://echo.default.svc/passwd").AwaitSuccess(t)
		harness.WantIn(t, curl.With("https://site.example.com").Output(t), "this is site.example.com")
		n.Unpublish("site.example.com")
		curl.With("https://site.example.com").Run(t).WantExit(t, 35)
		if routes := n.Inside(harness.Command{Path: "ip", Args: []string{"route", "show", "default"}}).Output(t); routes != "" {
			t.Errorf("the node has a route out: %s", routes)
		}
		if during := hostState(t); during != before {
			t.Errorf("the machine changed from\n%s\nto\n%s", before, during)
		}
	})
	for _, path := range leftovers {
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s is left", path)
		}
	}
}

// The test runs itself, and kills that run while its sandbox holds a program.
func TestKilledTestLeavesNothingBehind(t *testing.T) {
	Require(t)
	if os.Getenv("VICTIM") != "" {
		n := &Node{}
		n.startSandbox(t)
		n.Inside(harness.Command{Path: "sleep", Args: []string{"1000"}}).Start(t)
		fmt.Println(harness.ReadFile(t, n.dir+"/cgroups"), n.dir, n.Path("/"), "started")
		select {}
	}
	victim := harness.Command{Path: os.Args[0], Args: []string{"-test.run=^" + t.Name() + "$", "-test.timeout=5m"}, Env: append(os.Environ(), "VICTIM=1", "TMPDIR="+harness.TempDir(t))}.Start(t)
	victim.AwaitLog(t, "started")
	victim.Kill()
	for _, path := range strings.Fields(strings.TrimSuffix(victim.Log(), "started\n")) {
		harness.Eventually(t, path+" to go", func() error {
			if _, err := os.Stat(path); err == nil {
				return os.ErrExist
			}
			return nil
		})
	}
}
