// Package fleet_test gives the manifests of deploy/fleet to kubectl and to Argo CD.
package fleet_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.MainOffline(m) }

const shippedServer = "https://production.example.com:6443"

// A fleet is one managed cluster, and a broker with the shipped settings for it.
type fleet struct {
	issuer  *harness.Issuer
	cluster *harness.Cluster
	broker  *harness.Broker
}

func startFleet(t *testing.T) fleet {
	t.Helper()
	f := fleet{issuer: harness.StartIssuer(t)}
	f.issuer.Grant(harness.Writer, "production")
	f.cluster = harness.StartCluster(t, harness.ClusterOptions{Authentication: f.issuer.Site.Authentication(t, "production")})
	return f
}

// withBroker starts the broker that a component's sidecar would be.
func (f fleet) withBroker(t *testing.T, component string) fleet {
	t.Helper()
	settings := harness.ReadFile(t, harness.RepoPath("deploy", "fleet", component, "tokenbroker.yaml"))
	f.broker = harness.StartBroker(t, strings.ReplaceAll(settings, shippedServer, f.cluster.URL),
		append(f.issuer.Site.Env(t, f.issuer.Grant(harness.Writer)), "TOKENBROKER_INSTALL=true")...)
	f.cluster.AwaitTrust(t, f.broker.Token(t, "production"))
	return f
}

// shipped is a file of deploy/fleet, with this fleet's address and folder.
func (f fleet) shipped(t *testing.T, path string) string {
	t.Helper()
	return strings.NewReplacer(shippedServer, f.cluster.URL, "/run/tokenbroker", f.broker.Dir).
		Replace(harness.ReadFile(t, harness.RepoPath("deploy", "fleet", path)))
}

// argoSecret is the shipped Secret, with the cluster's CA where its comment says.
func (f fleet) argoSecret(t *testing.T) string {
	t.Helper()
	return strings.Replace(f.shipped(t, "argocd/production.yaml"), `"tlsClientConfig": {}`,
		fmt.Sprintf(`"tlsClientConfig": {"caData": %q}`, base64.StdEncoding.EncodeToString(f.cluster.CA)), 1)
}

func wantWriter(t *testing.T, kubectl harness.Command) {
	t.Helper()
	if user := harness.WhoAmI(t, kubectl); user.Username != "kanidm:tofu-k8s" {
		t.Errorf("the apiserver sees %+v", user)
	}
}

func TestFleet(t *testing.T) {
	f := startFleet(t)
	t.Run("the plugin in Argo CD's Secret", func(t *testing.T) { f.withBroker(t, "argocd").argoPlugin(t) })
	t.Run("the kubeconfig in Sveltos's Secret", func(t *testing.T) { f.withBroker(t, "sveltos").sveltosKubeconfig(t) })
	t.Run("the components", f.components)
	t.Run("Argo CD syncs", func(t *testing.T) { f.withBroker(t, "argocd").argoSyncs(t) })
}

// argoPlugin gives kubectl the Secret's plugin, whose fields have a kubeconfig's names.
func (f fleet) argoPlugin(t *testing.T) {
	read := f.cluster.Admin(t, "create", "--dry-run=client", "--filename=-", "--output=jsonpath={.stringData}")
	read.Stdin = f.argoSecret(t)
	secret := harness.Decode[struct{ Server, Config string }](t, read.Output(t))
	config := harness.Decode[struct {
		ExecProviderConfig json.RawMessage
		TLSClientConfig    struct{ CAData string }
	}](t, secret.Config)
	kubectl := harness.Kubectl(t, harness.TempFile(t, "kubeconfig", fmt.Sprintf(`current-context: argocd
clusters: [{name: argocd, cluster: {server: %q, certificate-authority-data: %q}}]
users: [{name: argocd, user: {exec: {"interactiveMode": "Never", %s}}]
contexts: [{name: argocd, context: {cluster: argocd, user: argocd}}]
`, secret.Server, config.TLSClientConfig.CAData, strings.Join(strings.Fields(string(config.ExecProviderConfig[1:])), " "))))
	wantWriter(t, kubectl)
	// A Secret that was copied for another cluster, and still names this target.
	kubectl.With("auth", "whoami", "--server=https://"+harness.FreeAddr(t)).Run(t).WantExit(t, 1, "the token of target production is for")
}

func (f fleet) sveltosKubeconfig(t *testing.T) {
	shipped := f.shipped(t, "sveltos/production.kubeconfig")
	wantWriter(t, harness.Kubectl(t, harness.TempFile(t, "kubeconfig", shipped), "--certificate-authority="+f.cluster.CAFile))
	printed := f.broker.Command(t, "kubeconfig", "production", "--socket-only", "--command", filepath.Join(f.broker.Dir, "bin", "tokenbroker")).Output(t)
	if printed != shipped {
		t.Errorf("the guide's command prints\n%s\nand the shipped file is\n%s", printed, shipped)
	}
}
