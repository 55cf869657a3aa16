package fleet_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

// workload has the names of a product's own manifest, which is all that the components rely on.
const workload = `---
apiVersion: apps/v1
kind: %[1]s
metadata: {name: %[2]s, namespace: %[3]q}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: %[4]s
          image: registry.example.com/%[2]s:v1
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
`

// A product lists its workloads as kind/name/container.
type product struct {
	namespace string
	// ownNamespace is what its manifests say.
	ownNamespace string
	uid          int
	patched      []string
	untouched    string
}

var products = map[string]product{
	"argocd": {"argocd", "", 999, []string{
		"StatefulSet/argocd-application-controller/argocd-application-controller", "Deployment/argocd-server/argocd-server",
	}, "Deployment/argocd-repo-server/argocd-repo-server"},
	"sveltos": {"projectsveltos", "projectsveltos", 0, []string{
		"Deployment/addon-controller/controller", "Deployment/techsupport-controller/controller", "Deployment/mcp-server/controller",
		"Deployment/access-manager/manager", "Deployment/classifier-manager/manager", "Deployment/event-manager/manager",
		"Deployment/hc-manager/manager", "Deployment/sc-manager/manager",
	}, "Deployment/shard-controller/manager"},
}

type container struct {
	Name            string
	VolumeMounts    []struct{ Name string }
	SecurityContext struct{ RunAsUser int }
}

type object struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		Template struct {
			Spec struct {
				InitContainers, Containers []container
				Volumes                    []struct{ ConfigMap struct{ Name string } }
			}
		}
	}
}

// components builds the guide's kustomizations, and has the apiserver check the result.
func (f fleet) components(t *testing.T) {
	guide := harness.GuideBlocks(t, "fleet.md", "yaml")
	for i, name := range []string{"argocd", "sveltos"} {
		t.Run(name, func(t *testing.T) {
			p, install := products[name], ""
			for _, path := range append(p.patched, p.untouched) {
				parts := strings.Split(path, "/")
				install += fmt.Sprintf(workload, parts[0], parts[1], p.ownNamespace, parts[2])
			}
			namespace := "check-" + name
			f.cluster.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/warn: restricted}}}", namespace))
			var manifests []string
			for manifest := range strings.SplitSeq(platform.Overlay(t, guide[i], map[string]string{"install.yaml": install}), "---\n") {
				// Sveltos's CRDs are not installed.
				if !strings.Contains(manifest, "kind: SveltosCluster") {
					manifests = append(manifests, strings.ReplaceAll(manifest, "namespace: "+p.namespace, "namespace: "+namespace))
				}
			}
			f.cluster.Admin(t, "create", "--validate=strict", "--warnings-as-errors", "--filename", harness.TempFile(t, "all.yaml", strings.Join(manifests, "---\n"))).Output(t)
			get := f.cluster.Admin(t, "get", "deployments,statefulsets,configmaps", "--namespace", namespace, "--output=json")
			p.check(t, harness.Decode[struct{ Items []object }](t, get.Output(t)).Items)
		})
	}
}

func (p product) check(t *testing.T, objects []object) {
	var patched []string
	settings := objects[slices.IndexFunc(objects, func(o object) bool { return o.Kind == "ConfigMap" })].Metadata.Name
	for _, o := range objects {
		pod := o.Spec.Template.Spec
		if len(pod.InitContainers) == 0 {
			continue
		}
		patched = append(patched, o.Kind+"/"+o.Metadata.Name+"/"+pod.Containers[0].Name)
		if mounts := pod.Containers[0].VolumeMounts; len(pod.Containers) != 1 || len(mounts) != 1 || mounts[0].Name != "tokenbroker" {
			t.Errorf("%s must mount the broker's folder, and not its Secret: %+v", o.Metadata.Name, pod.Containers)
		}
		if uid := pod.InitContainers[0].SecurityContext.RunAsUser; uid != p.uid {
			t.Errorf("the sidecar of %s has runAsUser %d", o.Metadata.Name, uid)
		}
		harness.WantIn(t, fmt.Sprint(pod.Volumes), settings)
	}
	if slices.Sort(patched); !slices.Equal(patched, slices.Sorted(slices.Values(p.patched))) {
		t.Errorf("the sidecar is in %q", patched)
	}
}
