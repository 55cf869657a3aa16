package harness

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: None
  users: [system:apiserver]
- level: Metadata
`

// ClusterOptions say whom a cluster trusts, besides its administrator and its ServiceAccounts.
type ClusterOptions struct {
	// Authentication is an AuthenticationConfiguration, or empty. Start its
	// issuers and create their clients first.
	Authentication string
	// Flags are more flags for kube-apiserver.
	Flags []string
}

// A Cluster is a kube-apiserver with RBAC, and its etcd. Unless package node made it, it runs no pods and no controllers.
type Cluster struct {
	*Process
	URL    string
	CA     []byte
	CAFile string
	// AdminKubeconfig is the path of a kubeconfig that may do anything.
	AdminKubeconfig string

	auditLog string
}

// StartCluster returns once the apiserver is ready.
func StartCluster(t testing.TB, options ClusterOptions) *Cluster {
	t.Helper()
	dir, addr, adminToken := TempDir(t), FreeAddr(t), rand.Text()
	cert, key, err := selfsigned.New("kube-apiserver")
	testkit.Check(t, err)
	c := ClusterAt(t, addr, cert, adminToken, filepath.Join(dir, "audit.log"))
	keyFile := WriteFile(t, dir, "key.pem", string(key))
	apiserver := Command{Path: Tool(t, "kube-apiserver"), Args: []string{
		"--etcd-servers=" + startEtcd(t),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + portOf(addr),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--tls-cert-file=" + c.CAFile, "--tls-private-key-file=" + keyFile,
		"--service-account-issuer=" + c.URL,
		"--service-account-key-file=" + c.CAFile, "--service-account-signing-key-file=" + keyFile,
		"--token-auth-file=" + WriteFile(t, dir, "tokens.csv", adminToken+",admin,admin,system:masters\n"),
		"--authorization-mode=RBAC",
		"--audit-policy-file=" + WriteFile(t, dir, "audit.yaml", auditPolicy), "--audit-log-path=" + c.auditLog,
	}}.With(options.Flags...)
	if options.Authentication != "" {
		apiserver = apiserver.With("--authentication-config=" + WriteFile(t, dir, "authentication.yaml", options.Authentication))
	}
	c.Process = apiserver.Start(t)
	c.Await(t, "kube-apiserver to be ready", c.API(adminToken).Answers("/readyz"))
	c.Await(t, "the default namespace", c.API(adminToken).Answers("/api/v1/namespaces/default"))
	return c
}

// ClusterAt describes an apiserver that the caller starts, and then puts in Process.
func ClusterAt(t testing.TB, addr string, ca []byte, adminToken, auditLog string) *Cluster {
	t.Helper()
	c := &Cluster{URL: "https://" + addr, CA: ca, CAFile: TempFile(t, "ca.pem", string(ca)), auditLog: auditLog}
	c.AdminKubeconfig = c.KubeconfigFor(t, adminToken)
	return c
}

// API calls the apiserver with a bearer token.
func (c *Cluster) API(token string) API {
	return API{URL: c.URL, CA: c.CA, Header: http.Header{"Authorization": {"Bearer " + token}}}
}

// AwaitTrust waits until the apiserver accepts a token. It fetches an issuer's
// keys in the background, which being ready does not cover.
func (c *Cluster) AwaitTrust(t testing.TB, token string) {
	t.Helper()
	c.Await(t, "kube-apiserver to accept the token", c.API(token).Answers("/api"))
}

// KubeconfigFor writes a kubeconfig that holds a bearer token, and returns its path.
func (c *Cluster) KubeconfigFor(t testing.TB, token string) string {
	t.Helper()
	return TempFile(t, "kubeconfig", fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: test, user: {token: %q}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
`, c.URL, c.CAFile, token))
}

// Target is the cluster as a line under `targets:` in a settings file, with more `key: value` pairs.
func (c *Cluster) Target(name string, more ...string) string {
	return fmt.Sprintf("  %s: {provider: kubernetes, url: %q, ca_file: %q, %s}\n", name, c.URL, c.CAFile, strings.Join(more, ", "))
}

// Greeting is the value that the example root writes.
func (c *Cluster) Greeting(t testing.TB) string {
	t.Helper()
	return c.Admin(t, "get", "configmap", "example", "--output=jsonpath={.data.greeting}").Output(t)
}
