package hubnode_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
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

// TestHub starts one node: under the real controller if TOFU_CONTROLLER names it, and else with the stand-ins.
// If HELM_CONTROLLER is set too, Flux installs the chart and fetches the roots' code from a private repository.
func TestHub(t *testing.T) {
	isReal := os.Getenv("TOFU_CONTROLLER") != ""
	if os.Getenv("KANIDMD") != "" && os.Getenv("ARGOCD") == "" {
		t.Log("Kanidm's stand-in is used, because ARGOCD is unset and Argo CD's stand-in trusts no other.")
		t.Setenv("KANIDMD", "")
	}
	c := newCluster(t, platform.Options{
		Real: isReal, Flux: isReal && os.Getenv("HELM_CONTROLLER") != "", Providers: []string{"vault"},
	})
	for _, step := range []struct {
		name string
		run  func(*testing.T)
		// isNeeded means that the later steps build on it.
		isNeeded bool
	}{
		{"a released hub and its root move into the chart", c.upgradeReleased, true},
		{"install", c.install, true},
		{"doctor fails under the controller's default rights", c.defaultRights, false},
		{"a root moves out of flux-system", c.moveRoot, true},
		{"narrow the controller", c.narrowController, true},
		{"the five roots", c.fiveRoots, true},
		{"more roots need no restart", c.addRoots, true},
		{"a pull request's planner", c.planner, false},
		{"a curious root", c.curiousRoot, false},
		{"replicas come and go during an apply", c.busyRoot, false},
		{"the audit log", c.auditLog, false},
		{"a failed upgrade", c.failedUpgrade, true},
		{"remove a root", c.removeRoot, true},
		{"uninstall and install again", c.uninstall, true},
		{"the controller lacked no right", c.wantNothingForbidden, false},
	} {
		if t.Run(step.name, step.run) {
			continue
		}
		t.Log(c.Shell(hubLog + " | tail -n 20").Run(t).Stdout)
		if step.isNeeded {
			return
		}
	}
}

func (c *cluster) wantRights(t *testing.T, account string, rights map[string]bool) {
	t.Helper()
	for right, want := range rights {
		answer := c.Admin(t, "auth", "can-i", "--as=system:serviceaccount:"+account).With(strings.Fields(right)...).Run(t).Stdout
		if want && answer != "yes\n" || !want && answer != "no\n" {
			t.Errorf("may %s %s? %q", account, right, answer)
		}
	}
}

func (c *cluster) replicas(t *testing.T) []node.Pod {
	t.Helper()
	return c.Pods(t, "tokenbroker", "app.kubernetes.io/name=tokenbroker")
}

// podToken is the token that a pod of some name would have. A pod that no node runs is enough to bind one to.
func (c *cluster) podToken(t *testing.T, namespace, name string) string {
	t.Helper()
	pod := c.CreatePod(t, fmt.Sprintf(`{"metadata": {"name": %q, "namespace": %q}, "spec": {
		"serviceAccountName": "tf-runner", "schedulerName": "none", "containers": [{"name": "none", "image": "none:v1",
		"securityContext": {"runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
		"seccompProfile": {"type": "RuntimeDefault"}}}]}}`, name, namespace))
	t.Cleanup(func() { pod.Delete(t) })
	return c.Admin(t, "create", "token", "tf-runner", "--namespace", namespace, "--audience="+hubURL,
		"--bound-object-kind=Pod", "--bound-object-name", name).Output(t)
}

// awaitGrant waits until each replica gives a pod the target kubernetes.
func (c *cluster) awaitGrant(t *testing.T, token string) {
	t.Helper()
	c.hurry(t)
	for _, replica := range c.replicas(t) {
		node.Await(t, "the new grant", c.answers(t, replica, token, `"access_token":`))
	}
}

// hurry changes the hub's pods, which makes the kubelet update their files now and not within a minute.
func (c *cluster) hurry(t *testing.T) {
	t.Helper()
	c.Admin(t, "annotate", "pods", "--all", "--namespace=tokenbroker", "--overwrite", "seen="+rand.Text()).Output(t)
}

// hubCA waits for the hub to write its CA into a namespace.
func (c *cluster) hubCA(t *testing.T, namespace string) (ca string) {
	t.Helper()
	node.Await(t, "the hub's CA in "+namespace, func() error {
		reply := c.AdminAPI().Call(t, http.MethodGet, "/api/v1/namespaces/"+namespace+"/configmaps/tokenbroker-hub-ca",
			"")
		if ca = harness.Decode[struct{ Data map[string]string }](t, reply).Data["ca.crt"]; ca == "" {
			return errors.New("the ConfigMap is empty")
		}
		return nil
	})
	return ca
}

// exchange asks one replica for the target kubernetes.
func (c *cluster) exchange(t *testing.T, replica node.Pod, token string) harness.Reply {
	t.Helper()
	request := testkit.Must(http.NewRequest(http.MethodPost, hubURL+"/token", strings.NewReader(hubtest.Form(token, "kubernetes").Encode())))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return c.send(t, replica, "8443", request)
}

// answers is the condition that a replica's reply to an exchange holds some words.
func (c *cluster) answers(t *testing.T, replica node.Pod, token, words string) func() error {
	return func() error {
		if reply := c.exchange(t, replica, token); !strings.Contains(reply.Body, words) {
			return fmt.Errorf("the status is %d", reply.Status)
		}
		return nil
	}
}

func (c *cluster) send(t *testing.T, replica node.Pod, port string, request *http.Request) harness.Reply {
	t.Helper()
	address := net.JoinHostPort(replica.State(t).Status.PodIP, port)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.hubCA(t, "tokenbroker")))
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DialContext:     func(ctx context.Context, network, _ string) (net.Conn, error) { return c.Dial(ctx, network, address) },
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
	}}
	response, err := client.Do(request)
	testkit.Check(t, err)
	defer response.Body.Close()
	return harness.Reply{Status: response.StatusCode, Header: response.Header, Body: string(testkit.Must(io.ReadAll(response.Body)))}
}
