package hubnode_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const hubURL = "https://tokenbroker.tokenbroker.svc"

// A cluster is a platform, and the folder of the user who follows the guide on it.
type cluster struct {
	*platform.Platform
	workspace
}

// TestHub starts one node: under the real controller if TOFU_CONTROLLER names it, and else with the stand-ins.
func TestHub(t *testing.T) {
	p := platform.Start(t, platform.Options{Real: os.Getenv("TOFU_CONTROLLER") != ""})
	c := cluster{p, newWorkspace(t, "KUBECONFIG="+p.AdminKubeconfig, "CHART="+os.Getenv("TOFU_CONTROLLER_CHART"))}
	for _, step := range []struct {
		name string
		run  func(*testing.T)
		// isNeeded means that the later steps build on it.
		isNeeded bool
	}{
		{"install", c.install, true},
		{"move a root out of flux-system", c.moveRoot, true},
		{"narrow the controller", c.narrowController, true},
		{"the three roots", c.threeRoots, false},
		{"new grants need no restart", c.addGrants, true},
		{"a curious root", c.curiousRoot, false},
		{"replicas come and go during an apply", c.busyRoot, false},
	} {
		if !t.Run(step.name, step.run) && step.isNeeded {
			return
		}
	}
}

func (c cluster) install(t *testing.T) {
	for file, root := range map[string]string{"tofu-k8s.token": "k8s-config", "tofu-argocd.token": "argocd-config", "forgejo.token": "forgejo-config"} {
		harness.WriteFile(t, c.Dir, file, c.Tokens[root]+"\n")
	}
	c.follow(t, "create namespace tokenbroker")
	c.follow(t, "helm upgrade --install")
	if got := len(c.replicas(t)); got != 2 {
		t.Errorf("%d replicas run", got)
	}
	c.wantRights(t, "tokenbroker:tokenbroker", map[string]bool{
		"create tokenreviews": true, "get secrets --namespace=tokenbroker": false, "create subjectaccessreviews": false,
	})
}

func (c cluster) wantRights(t *testing.T, account string, rights map[string]bool) {
	t.Helper()
	for right, want := range rights {
		answer := c.Admin(t, "auth", "can-i", "--as=system:serviceaccount:"+account).With(strings.Fields(right)...).Run(t).Stdout
		if want && answer != "yes\n" || !want && answer != "no\n" {
			t.Errorf("may %s %s? %q", account, right, answer)
		}
	}
}

func (c cluster) replicas(t *testing.T) []node.Pod {
	t.Helper()
	return c.Pods(t, "tokenbroker", "app.kubernetes.io/name=tokenbroker")
}

// addGrants lets in the two roots that the later steps run.
func (c cluster) addGrants(t *testing.T) {
	before := c.replicas(t)
	c.addValues(t, `      - {caller: cluster, match: {namespace: tofu-k8s, service_account: curious}, targets: [forgejo]}
      - {caller: cluster, match: {namespace: tofu-k8s, service_account: busy}, targets: [kubernetes, forgejo]}
`)
	c.addAccount(t, "curious")
	c.addAccount(t, "busy")
	// A pod that no node runs is enough to bind a token to.
	c.Shell(`kubectl run early --namespace=tofu-k8s --image=none:v1 --overrides='{"spec": {"serviceAccountName": "busy", "schedulerName": "none",
		"containers": [{"name": "none", "image": "none:v1", "securityContext": {"runAsNonRoot": true, "allowPrivilegeEscalation": false,
		"capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}}]}}'`).Output(t)
	token := c.Admin(t, "create", "token", "busy", "--namespace=tofu-k8s", "--audience="+hubURL, "--bound-object-kind=Pod", "--bound-object-name=early").Output(t)
	harness.WantIn(t, c.exchange(t, before[0], token).Body, "invalid_target")

	c.follow(t, "helm upgrade --install")
	// A change to a pod makes the kubelet update its files now, and not within a minute.
	c.Admin(t, "annotate", "pods", "--all", "--namespace=tokenbroker", "seen=true").Output(t)
	for _, replica := range before {
		node.Await(t, "the new grant", c.answers(t, replica, token, `"access_token":`))
		if restarts := replica.State(t).Status.ContainerStatuses[0].RestartCount; restarts > 0 {
			t.Errorf("%s was restarted %d times", replica.Name, restarts)
		}
	}
	// The alerts read only what a hub has.
	metrics := c.send(t, before[0], "9090", testkit.Must(http.NewRequest(http.MethodGet, "http://hub/metrics", nil))).Body
	harness.WantIn(t, metrics, regexp.MustCompile(`tokenbroker_\w+`).FindAllString(shipped(t, "chart/rules.yaml"), -1)...)
}

// addAccount gives another root in tofu-k8s the rights of a runner.
func (c cluster) addAccount(t *testing.T, name string) {
	t.Helper()
	c.Apply(t, fmt.Sprintf(`apiVersion: v1
kind: ServiceAccount
metadata: {name: %[1]s, namespace: tofu-k8s}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: %[1]s, namespace: tofu-k8s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tf-runner}
subjects: [{kind: ServiceAccount, name: %[1]s}]`, name))
}

// exchange asks one replica for the target kubernetes.
func (c cluster) exchange(t *testing.T, replica node.Pod, token string) harness.Reply {
	t.Helper()
	request := testkit.Must(http.NewRequest(http.MethodPost, hubURL+"/token", strings.NewReader(hubtest.Form(token, "kubernetes").Encode())))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return c.send(t, replica, "8443", request)
}

// answers is the condition that a replica's reply to an exchange holds some words.
func (c cluster) answers(t *testing.T, replica node.Pod, token, words string) func() error {
	return func() error {
		if reply := c.exchange(t, replica, token); !strings.Contains(reply.Body, words) {
			return fmt.Errorf("the status is %d", reply.Status)
		}
		return nil
	}
}

func (c cluster) send(t *testing.T, replica node.Pod, port string, request *http.Request) harness.Reply {
	t.Helper()
	address := net.JoinHostPort(replica.State(t).Status.PodIP, port)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(harness.ReadFile(t, filepath.Join(c.Dir, "ca.crt"))))
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext:     func(ctx context.Context, network, _ string) (net.Conn, error) { return c.Dial(ctx, network, address) },
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
	}}
	response, err := client.Do(request)
	testkit.Check(t, err)
	defer response.Body.Close()
	return harness.Reply{Status: response.StatusCode, Header: response.Header, Body: string(testkit.Must(io.ReadAll(response.Body)))}
}
