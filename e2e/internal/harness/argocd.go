package harness

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// GrantArgoAdmin sets up the client argocd as the Kanidm guide does, and returns
// an API token of the account tofu-argocd.
func GrantArgoAdmin(directory Directory) string {
	apiToken := directory.Grant(devissuer.Account{Name: "tofu-argocd", Groups: []string{"argocd_admins"}, Mail: "tofu-argocd@example.com"})
	directory.AddClient(devissuer.ArgoCDClient())
	return apiToken
}

// An ArgoCD is the real API server, without Redis, a repository server or a controller.
type ArgoCD struct {
	URL, CAFile string
	// CLI is the path of the argocd command.
	CLI    string
	Server *Process
}

// StartArgoCD runs the program that ARGOCD names, with the CRDs in ARGOCD_CRDS
// and the shipped trust settings. Each of settings is one more `key: value` for argocd-cm.
func StartArgoCD(t testing.TB, cluster *Cluster, issuer Site, settings ...string) *ArgoCD {
	t.Helper()
	addr := FreeAddr(t)
	a, server := InstallArgoCD(t, cluster, issuer, addr, "https://"+addr, settings...)
	a.Server = server.Start(t)
	a.AwaitAnswer(t)
	return a
}

// AwaitAnswer waits until the server is up.
func (a *ArgoCD) AwaitAnswer(t testing.TB) {
	t.Helper()
	a.Server.Await(t, "Argo CD to answer", API{URL: a.URL, CA: []byte(ReadFile(t, a.CAFile))}.Answers("/api/version"))
}

// InstallArgoCD is StartArgoCD for a caller that starts the server itself. The
// server will listen on addr, a loopback address, and call itself publicURL.
func InstallArgoCD(t testing.TB, cluster *Cluster, issuer Site, addr, publicURL string, settings ...string) (*ArgoCD, Command) {
	t.Helper()
	program, crds := OptionalTool(t, "ARGOCD"), OptionalTool(t, "ARGOCD_CRDS")
	cert, key, err := selfsigned.New("argocd")
	testkit.Check(t, err)
	a := &ArgoCD{URL: "https://" + addr, CAFile: TempFile(t, "argocd.pem", string(cert)), CLI: program}

	cluster.Admin(t, "apply", "--server-side", "--kustomize", crds).Output(t)
	cluster.Admin(t, "wait", "--for=condition=Established", "crd", "--all").AwaitSuccess(t)
	cluster.Admin(t, "create", "namespace", "argocd").Output(t)
	trust := RepoPath("deploy", "trust", "argocd")
	cluster.Apply(t, strings.NewReplacer("https://argocd.example.com", publicURL, "https://idm.example.com", issuer.URL).Replace(
		fmt.Sprintf(`%s    rootCA: %q
  %s
---
%s---
apiVersion: v1
kind: Secret
metadata: {name: argocd-secret, namespace: argocd, labels: {app.kubernetes.io/part-of: argocd}}
stringData: {tls.crt: %q, tls.key: %q, oidc.kanidm.clientSecret: unused}
`, ReadFile(t, filepath.Join(trust, "argocd-cm.yaml")), issuer.CA, strings.Join(settings, "\n  "),
			ReadFile(t, filepath.Join(trust, "argocd-rbac-cm.yaml")), cert, key)))

	// The defaults name hosts in a cluster, and listen on every address.
	return a, Command{Path: program, Env: []string{"ARGOCD_BINARY_NAME=argocd-server"}, Args: []string{
		"--kubeconfig", cluster.AdminKubeconfig, "--namespace", "argocd",
		"--address", "127.0.0.1", "--port", portOf(addr), "--metrics-address", "127.0.0.1", "--metrics-port", portOf(FreeAddr(t)),
		"--redis", FreeAddr(t), "--repo-server", FreeAddr(t), "--dex-server", FreeAddr(t),
	}}
}
