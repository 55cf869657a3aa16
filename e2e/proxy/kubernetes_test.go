package proxy_test

import (
	"fmt"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestKubernetesStraight(t *testing.T) {
	issuer := harness.StartIssuer(t)
	apiToken := issuer.Grant(harness.Writer, "kubernetes")
	cluster := issuer.Site.StartCluster(t)
	broker := harness.StartBroker(t, "targets:\n"+cluster.Target("kubernetes", "proxy_addr: "+harness.FreeAddr(t)), issuer.Site.Env(t, apiToken)...)
	useKubernetes(t, cluster, broker, "kanidm:tofu-k8s", apiToken)

	issuer.Revoke(apiToken)
	held := holdKey(t, broker)
	broker.Restart(t)
	held.With("get", "configmaps").Run(t).WantExit(t, 1, "Kanidm refused the API token")
}

func TestKubernetesThroughAGateway(t *testing.T) {
	issuer := harness.StartIssuer(t)
	apiToken := issuer.Grant(harness.Writer, "kubernetes")
	cluster, username := issuer.Site.StartClusterBehindGateway(t, apiToken)
	gatewayURL, caFile := harness.StartGateway(t, issuer.Site, "kubernetes", cluster.URL, cluster.CAFile)
	broker := harness.StartBroker(t, fmt.Sprintf("targets:\n  kubernetes: {url: %q, ca_file: %q, static_token_file: %q, proxy_addr: %q}\n",
		gatewayURL, caFile, harness.TempFile(t, "token", apiToken), harness.FreeAddr(t)))
	useKubernetes(t, cluster, broker, username, apiToken)
}

// holdKey is kubectl with today's key and certificate, as a running client holds them.
func holdKey(t *testing.T, broker *harness.Broker) harness.Command {
	return harness.Kubectl(t, harness.TempFile(t, "kubeconfig", harness.ReadFile(t, broker.Kubeconfig())), "--token", broker.Token(t, "kubernetes"))
}

func useKubernetes(t *testing.T, cluster *harness.Cluster, broker *harness.Broker, username, apiToken string) {
	kubectl := harness.Kubectl(t, broker.Kubeconfig())
	kubectl.With("get", "--raw=/api").AwaitSuccess(t)
	if user := harness.WhoAmI(t, kubectl); user.Username != username {
		t.Fatalf("the apiserver sees %+v", user)
	}
	kubectl.With("get", "secrets").Run(t).WantExit(t, 1, "forbidden")
	kubectl.With("get", "configmaps", "--as=admin").Run(t).WantExit(t, 1, "does not pass on impersonation")

	kubectl.With("create", "configmap", "before").Output(t)
	watch := kubectl.With("get", "configmaps", "--watch", "--output=name").Start(t)
	watch.AwaitLog(t, "configmap/before")
	root := harness.ExampleRoot(t, "k8s")
	tofu := harness.Tofu(t, root).Under(broker.Command(t, "run", "--"))
	tofu.With("init").Output(t)
	tofu.With("apply", "-auto-approve", "-var=greeting=hello").Output(t)
	watch.AwaitLog(t, "configmap/example")
	if user := cluster.AwaitAudit(t, "create", "configmaps", "example").User; user.Username != username {
		t.Errorf("OpenTofu acted as %+v", user)
	}

	held := holdKey(t, broker)
	broker.Restart(t)
	held.With("get", "configmap", "example").Output(t)
	const anyJWT = "eyJhbGci"
	harness.WantNowhere(t, broker.Dir, apiToken, anyJWT)
	harness.WantNowhere(t, root, apiToken, broker.Token(t, "kubernetes"))
}
