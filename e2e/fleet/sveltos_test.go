package fleet_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

// profile has Sveltos deliver a ConfigMap of the given name to the cluster production.
const profile = `apiVersion: v1
kind: ConfigMap
metadata: {name: policy-%[1]s, namespace: projectsveltos}
data:
  policy.yaml: '{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "%[1]s", "namespace": "default"}}'
---
apiVersion: config.projectsveltos.io/v1beta1
kind: ClusterProfile
metadata: {name: %[1]s}
spec:
  clusterRefs:
    - {apiVersion: lib.projectsveltos.io/v1beta1, kind: SveltosCluster, namespace: projectsveltos, name: production}
  policyRefs: [{kind: ConfigMap, namespace: projectsveltos, name: policy-%[1]s}]
`

// TestSveltosDeliversAcrossARenewal runs the real cluster manager and add-on controller.
// One apiserver plays both of their clusters, and its audit log tells the two ways to it apart.
func TestSveltosDeliversAcrossARenewal(t *testing.T) {
	manager, addon := harness.OptionalTool(t, "SVELTOS_MANAGER"), harness.OptionalTool(t, "SVELTOS_ADDON")
	crds := harness.OptionalTool(t, "SVELTOS_CRDS")
	f := startFleet(t)
	f.issuer.SetLifetime(time.Minute)
	f = f.withBroker(t, "sveltos")

	f.cluster.Admin(t, "create", "--filename", crds).Output(t)
	f.cluster.Admin(t, "wait", "crd", "--all", "--for=condition=Established", "--timeout=2m").Output(t)
	f.cluster.Admin(t, "create", "namespace", "projectsveltos").Output(t)
	f.cluster.Admin(t, "create", "clusterrolebinding", "sveltos", "--clusterrole=cluster-admin",
		"--user=kanidm:tofu-k8s").Output(t)
	kubeconfig := strings.Replace(f.shipped(t, "sveltos/production.kubeconfig"),
		"    server:", "    certificate-authority: "+f.cluster.CAFile+"\n    server:", 1)
	f.cluster.Admin(t, "create", "secret", "generic", "production-sveltos-kubeconfig", "--namespace=projectsveltos",
		"--from-literal=kubeconfig="+kubeconfig).Output(t)
	f.cluster.Apply(t, f.shipped(t, "sveltos/production.yaml"))

	start := func(path string, args ...string) *harness.Process {
		return harness.Command{
			Path: path, Env: []string{"NAMESPACE=projectsveltos", "KUBECONFIG=" + f.cluster.AdminKubeconfig},
			Args: append(args, "--insecure-diagnostics", "--diagnostics-address", harness.FreeAddr(t),
				"--health-addr", harness.FreeAddr(t)),
		}.Start(t)
	}
	start(manager)
	controller := start(addon, "--disable-telemetry", "--helm-chart-update-check-interval=0")
	deliver := func(name string) {
		f.cluster.Apply(t, fmt.Sprintf(profile, name))
		controller.Await(t, "the delivery of "+name, func() error {
			for _, event := range f.cluster.Audit(t) {
				object := event.ObjectRef
				if object.Name == name && object.Resource == "configmaps" &&
					event.ResponseStatus.Code == http.StatusCreated {
					if event.User.Username != "kanidm:tofu-k8s" {
						t.Fatalf("Sveltos acted as %+v", event.User)
					}
					return nil
				}
			}
			return errors.New("the audit log has no such ConfigMap")
		})
	}

	deliver("before")
	// Sveltos has used this token or an older one. Once the cluster refuses it, only a newer one can deliver.
	used := harness.Kubectl(t, f.cluster.KubeconfigFor(t, f.broker.Token(t, "production")), "auth", "whoami")
	harness.EventuallyWithin(t, 3*time.Minute, 2*time.Second, "the token to expire", func() error {
		if !strings.Contains(used.Run(t).Stderr, "Unauthorized") {
			return errors.New("the cluster still takes it")
		}
		return nil
	})
	deliver("after")
}
