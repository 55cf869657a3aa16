package fleet_test

import (
	"net"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

// application carries its manifest, as `argocd app sync --local` does, so that no repository server is needed.
const application = `apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: fleet, namespace: argocd}
spec: {sourceRepos: ["*"], destinations: [{server: "*", namespace: "*"}]}
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: example, namespace: argocd}
spec:
  project: fleet
  source: {repoURL: "https://git.example.com/fleet.git", path: .}
  destination: {name: production, namespace: default}
operation:
  sync:
    manifests:
      - '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "example"}, "data": {"greeting": "synced"}}'
`

// argoSyncs runs the real application controller. One apiserver plays both of its
// clusters, and the audit log tells the two ways to it apart.
func (f fleet) argoSyncs(t *testing.T) {
	argo, _ := harness.InstallArgoCD(t, f.cluster, f.issuer.Site, harness.FreeAddr(t), "https://argocd.example.com")
	f.cluster.Admin(t, "patch", "secret", "argocd-secret", "--namespace=argocd", `--patch={"stringData": {"server.secretkey": "unused"}}`).Output(t)
	f.cluster.Admin(t, "create", "clusterrolebinding", "argocd", "--clusterrole=cluster-admin", "--user=kanidm:tofu-k8s").Output(t)
	register := f.cluster.Admin(t, "create", "--namespace=argocd", "--filename=-")
	register.Stdin = f.argoSecret(t)
	register.Output(t)
	f.cluster.Apply(t, application)

	_, metricsPort, _ := net.SplitHostPort(harness.FreeAddr(t))
	controller := harness.Command{Path: argo.CLI, Env: []string{"ARGOCD_BINARY_NAME=argocd-application-controller"}, Args: []string{
		"--kubeconfig", f.cluster.AdminKubeconfig, "--namespace", "argocd", "--metrics-port", metricsPort,
		"--redis", harness.FreeAddr(t), "--repo-server", harness.FreeAddr(t), "--commit-server", harness.FreeAddr(t),
	}}.Start(t)
	controller.Await(t, "the sync", f.cluster.API(f.broker.Token(t, "production")).Answers("/api/v1/namespaces/default/configmaps/example"))
	if user := f.cluster.AwaitAudit(t, "create", "configmaps", "example").User; user.Username != "kanidm:tofu-k8s" {
		t.Errorf("Argo CD acted as %+v", user)
	}
	f.cluster.Admin(t, "wait", "--namespace=argocd", "application/example", "--timeout=2m", "--for=jsonpath={.status.operationState.phase}=Succeeded").Output(t)
}
