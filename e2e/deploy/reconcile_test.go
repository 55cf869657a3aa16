package deploy_test

import (
	"crypto/rand"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

// A root is one Terraform resource in flux-system, with its code and its Secret.
type root struct {
	node
	name, secret string
	// pod is the runner's manifest, and files is what the source holds.
	pod   string
	files map[string]string
}

// backend is what tofu-controller adds to every root.
const backend = `terraform {
  backend "kubernetes" {
    secret_suffix     = %q
    in_cluster_config = true
    namespace         = "flux-system"
  }
}`

// witness records what a process of OpenTofu can see, and then runs a script.
const witness = `resource "terraform_data" "witness" {
  provisioner "local-exec" { command = "set -e; env > environment; ls -R /var/run/secrets > secrets; . ./script" }
}`

func (n node) root(t *testing.T, name, secret string, files map[string]string) root {
	t.Helper()
	n.cluster.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s-token, namespace: flux-system}, stringData: {token: %q}}", name, secret))
	files["backend_override.tf"], files["witness.tf"] = fmt.Sprintf(backend, name+"-"+strings.ToLower(rand.Text())), witness
	files["script"] += "\n"
	return root{n, name, secret, runnerPod(t, n.cluster, "flux-system", name), files}
}

// reconcile takes some steps in a new pod, and returns its folder.
func (r root) reconcile(t *testing.T, steps ...string) (harness.Result, string) {
	t.Helper()
	p := r.start(t, r.pod)
	work := p.volumes["temp"]
	for name, content := range r.files {
		harness.WriteFile(t, work, name, content)
	}
	result := p.main(t, "/tmp").With("/runner").With(steps...).Run(t)
	harness.WriteFile(t, work, "logs", result.Stdout+result.Stderr+p.sidecar.Log())
	harness.WantNowhere(t, work, r.secret)
	harness.WantNowhere(t, p.volumes["tokenbroker"], r.secret)
	p.sidecar.Kill()
	return result, work
}

// planThenApply uses two pods, and returns the folder of the second.
func (r root) planThenApply(t *testing.T) string {
	t.Helper()
	planned, work := r.reconcile(t, "init", "plan", "show")
	planned.WantExit(t, 0, `"resource_changes"`)
	r.files["tfplan"] = harness.ReadFile(t, filepath.Join(work, "tfplan"))
	applied, work := r.reconcile(t, "init", "apply", "output", "state")
	applied.WantExit(t, 0, "Apply complete", `"lineage"`)
	if secrets := harness.ReadFile(t, filepath.Join(work, "secrets")); strings.Contains(secrets, "tokenbroker") {
		t.Errorf("the runner can see:\n%s", secrets)
	}
	return work
}

func example(t *testing.T, name, variable string) map[string]string {
	return map[string]string{"main.tf": harness.ReadFile(t, deployDir("iac/"+name+"/main.tf")), "generated.auto.tfvars": variable}
}

// newNode reads the manifests' addresses as those in pairs of old and new.
func newNode(t *testing.T, cluster *harness.Cluster, issuer harness.Site, caFiles []string, addresses ...string) node {
	t.Helper()
	installController(t, cluster)
	n := node{cluster: cluster, roots: string(issuer.CA), addresses: strings.NewReplacer(append(addresses,
		"https://idm.example.com", issuer.URL, "https://kubernetes.default.svc", cluster.URL,
		"127.0.0.1:8700", harness.FreeAddr(t), "127.0.0.1:8701", harness.FreeAddr(t), "127.0.0.1:8702", harness.FreeAddr(t))...)}
	for _, file := range caFiles {
		n.roots += harness.ReadFile(t, file)
	}
	return n
}
