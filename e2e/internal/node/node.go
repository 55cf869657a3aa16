// Package node runs a Kubernetes cluster of one real node for the end-to-end
// tests: the control plane, a kubelet, containerd, Services and DNS. All of it
// lives in namespaces and cgroups of its own, with no route out, so several can
// run at once and the machine stays as it was.
package node

import (
	"crypto/rand"
	"embed"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

//go:embed config
var configFiles embed.FS

// Options say whom the cluster trusts, besides its administrator and its ServiceAccounts.
type Options struct {
	// Sites are published before the cluster starts. See Node.Publish.
	Sites map[string]Site
	// Authentication is an AuthenticationConfiguration, or empty. Put its issuers in Sites.
	Authentication string
}

// A Node is a running cluster. Its URL holds both on the machine and in the node.
type Node struct {
	*harness.Cluster

	// dir holds all that the node writes, and pid is its first process.
	dir     string
	pid     int
	sandbox string
	admin   harness.API

	mu    sync.Mutex
	sites map[string]Site
}

// Start returns once pods can run. It calls Require.
func Start(t testing.TB, options Options) *Node {
	t.Helper()
	Require(t)
	n := &Node{sites: map[string]Site{}}
	n.startSandbox(t)
	n.startNetwork(t)
	for name, site := range options.Sites {
		n.Publish(t, name, site)
	}
	tokens := map[string]string{"admin": rand.Text(), "kubelet": rand.Text(), "controllers": rand.Text()}
	n.startAPIServer(t, options.Authentication, tokens)

	containerd := n.start(t, "containerd", "--config=containerd.toml")
	containerd.Await(t, "containerd's socket", func() error {
		_, err := os.Stat(n.Path("/run/containerd/containerd.sock"))
		return err
	})
	n.Load(t, BusyboxImage(t))
	n.Await(t, "kube-apiserver to be ready", n.admin.Answers("/readyz"))

	n.start(t, "kube-controller-manager", "--kubeconfig="+n.KubeconfigFor(t, tokens["controllers"]), "--leader-elect=false", "--secure-port=0",
		"--use-service-account-credentials", "--service-account-private-key-file=key.pem", "--root-ca-file=ca.pem",
		"--flex-volume-plugin-dir=/var/lib/kubelet/volume-plugins", "--kube-api-qps=200", "--kube-api-burst=400",
		// A busy machine must not get its node marked as lost.
		"--node-monitor-grace-period=10m")
	n.start(t, "kube-scheduler", "--kubeconfig="+n.AdminKubeconfig, "--leader-elect=false", "--secure-port=0")
	n.start(t, "kube-proxy", "--kubeconfig="+n.AdminKubeconfig, "--cluster-cidr=10.244.0.0/22", "--conntrack-max-per-core=0", "--oom-score-adj=0")
	n.start(t, "coredns", "-conf=Corefile")
	kubelet := n.start(t, "kubelet", "--config=kubelet.yaml", "--kubeconfig="+n.KubeconfigFor(t, tokens["kubelet"]), "--node-ip="+nodeIP)
	t.Cleanup(func() { n.describeIfFailed(t) })

	kubelet.Await(t, "the default ServiceAccount", n.admin.Answers("/api/v1/namespaces/default/serviceaccounts/default"))
	// The first pod proves DNS and Services, which a Ready node does not.
	first := n.CreatePod(t, fmt.Sprintf(`{"metadata": {"name": "first", "namespace": "default"}, "spec": {"restartPolicy": "Never", "containers": [
		{"name": "main", "image": %q, "command": ["sh", "-c", "until nc -w 1 kubernetes.default.svc 443 </dev/null; do sleep 0.2; done"]}]}}`, Busybox))
	first.AwaitPhase(t, "Succeeded")
	first.Delete(t)
	return n
}

// start runs one of the cluster's programs in the node's folder.
func (n *Node) start(t testing.TB, program string, args ...string) *harness.Process {
	t.Helper()
	return n.Inside(harness.Command{Path: harness.Tool(t, program), Args: args, Dir: n.dir}).Start(t)
}

func (n *Node) startAPIServer(t testing.TB, authentication string, tokens map[string]string) {
	t.Helper()
	authority := NewAuthority("cluster")
	certificate, key := authority.Issue("kubernetes.default.svc", "kubernetes.default.svc.cluster.local", "127.0.0.1", nodeIP, "10.96.0.1")
	harness.WriteFile(t, n.dir, "ca.pem", string(authority.Certificate))
	harness.WriteFile(t, n.dir, "cert.pem", string(certificate))
	harness.WriteFile(t, n.dir, "key.pem", string(key))
	harness.WriteFile(t, n.dir, "tokens.csv", fmt.Sprintf("%s,admin,1,system:masters\n%s,system:node:node,2,system:nodes\n%s,system:kube-controller-manager,3\n",
		tokens["admin"], tokens["kubelet"], tokens["controllers"]))
	addr := harness.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	args := []string{
		"--etcd-servers=http://127.0.0.1:2379", "--secure-port=" + port, "--advertise-address=" + nodeIP, "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem", "--token-auth-file=tokens.csv", "--authorization-mode=Node,RBAC",
		"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
		"--service-account-key-file=cert.pem", "--service-account-signing-key-file=key.pem",
		"--kubelet-client-certificate=cert.pem", "--kubelet-client-key=key.pem", "--kubelet-preferred-address-types=InternalIP",
		"--audit-policy-file=audit.yaml", "--audit-log-path=audit.log",
	}
	if authentication != "" {
		args = append(args, "--authentication-config="+harness.WriteFile(t, n.dir, "authentication.yaml", authentication))
	}
	n.start(t, "etcd", "--data-dir=/run/etcd", "--unsafe-no-fsync", "--heartbeat-interval=20", "--election-timeout=200",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379")
	n.Forward(t, addr, addr)
	n.Cluster = harness.ClusterAt(t, addr, authority.Certificate, tokens["admin"], filepath.Join(n.dir, "audit.log"))
	n.admin = n.API(tokens["admin"])
	n.writeConfig(t)
	n.Process = n.start(t, "kube-apiserver", args...)
}

func (n *Node) writeConfig(t testing.TB) {
	t.Helper()
	fill := strings.NewReplacer("$DIR", n.dir, "$ADMIN_KUBECONFIG", n.AdminKubeconfig)
	testkit.Check(t, fs.WalkDir(configFiles, "config", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			harness.WriteFile(t, n.dir, strings.TrimPrefix(path, "config/"), fill.Replace(string(testkit.Must(configFiles.ReadFile(path)))))
		}
		return err
	}))
}

// AdminAPI calls the apiserver as its administrator. For polling it is far cheaper than kubectl.
func (n *Node) AdminAPI() harness.API { return n.admin }

func (n *Node) describeIfFailed(t testing.TB) {
	if t.Failed() {
		t.Log(n.Admin(t, "get", "pods", "--all-namespaces").Run(t).Stdout, n.Admin(t, "events", "--all-namespaces", "--types=Warning").Run(t).Stdout)
	}
}
