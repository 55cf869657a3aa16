package platform

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const runnerSecurity = `{"runAsUser": 65532, "runAsNonRoot": true, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false,
	"capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}`

// backend is what tofu-controller adds to every root.
const backend = `terraform {
  backend "kubernetes" {
    secret_suffix     = %q
    namespace         = %q
    in_cluster_config = true
  }
}`

// RunnerPod is the pod that tofu-controller 0.16.5 makes of the resource, as JSON.
func (r Resource) RunnerPod() string {
	template := r.Spec.RunnerPodTemplate
	list := func(items []json.RawMessage, more ...string) []byte {
		for _, item := range more {
			items = append(items, json.RawMessage(item))
		}
		return testkit.Must(json.Marshal(items))
	}
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "%s-tf-runner", "namespace": %q, "labels": %s}, "spec": {
		"serviceAccountName": %q, "initContainers": %s, "volumes": %s,
		"containers": [{"name": "tf-runner", "image": %q, "env": %s, "volumeMounts": %s, "securityContext": %s}]}}`,
		r.Metadata.Name, r.Metadata.Namespace, harness.Encode(template.Metadata.Labels),
		cmp.Or(r.Spec.ServiceAccountName, "tf-runner"), list(template.Spec.InitContainers),
		list(template.Spec.Volumes, `{"name": "temp", "emptyDir": {}}`, `{"name": "home", "emptyDir": {}}`),
		RunnerImage, list(template.Spec.Env),
		list(template.Spec.VolumeMounts, `{"name": "temp", "mountPath": "/tmp"}`, `{"name": "home", "mountPath": "/home/runner"}`),
		cmp.Or(string(template.Spec.SecurityContext), runnerSecurity))
}

// A Runner is a running pod with the stand-in for tofu-controller's runner.
type Runner struct {
	node.Pod
	// Work leads from the test into the folder with the root's code.
	Work string
	// Started is when the runner's process began, and Tofu is the program that it found then.
	Started time.Time
	Tofu    string
}

// StartRunner does what the controller does before it runs OpenTofu. It is for a platform that is not Real.
func (r Root) StartRunner(t testing.TB) Runner {
	t.Helper()
	resource := r.Get(t)
	runner := r.platform.AwaitRunner(t, r.platform.CreatePod(t, resource.RunnerPod()))
	code, err := r.platform.sources.folder(r.Namespace, resource.Spec.SourceRef.Name, path.Clean(resource.Spec.Path))
	testkit.Check(t, err)
	testkit.Check(t, fs.WalkDir(code, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			harness.WriteFile(t, runner.Work, path, string(testkit.Must(fs.ReadFile(code, path))))
		}
		return err
	}))
	variables := map[string]string{}
	for _, from := range resource.Spec.VarsFrom {
		secret := r.platform.AdminAPI().Call(t, http.MethodGet, "/api/v1/namespaces/"+r.Namespace+"/secrets/"+from.Name, "")
		for name, value := range harness.Decode[struct{ Data map[string][]byte }](t, secret).Data {
			variables[name] = string(value)
		}
	}
	for _, variable := range resource.Spec.Vars {
		variables[variable.Name] = variable.Value
	}
	harness.WriteFile(t, runner.Work, "generated.auto.tfvars.json", harness.Encode(variables))
	harness.WriteFile(t, runner.Work, "backend_override.tf", fmt.Sprintf(backend, r.Name, r.Namespace))
	return runner
}

// AwaitRunner waits for the stand-in to start in a pod made of Resource.RunnerPod.
func (p *Platform) AwaitRunner(t testing.TB, pod node.Pod) Runner {
	t.Helper()
	pod.AwaitPhase(t, "Running")
	runner := Runner{Pod: pod, Work: pod.Volume(t, "temp")}
	node.Await(t, "the runner to start", func() error {
		var nanoseconds int64
		_, err := fmt.Sscan(pod.Log(t, "tf-runner"), &nanoseconds, &runner.Tofu)
		runner.Started = time.Unix(0, nanoseconds)
		return err
	})
	return runner
}

// Shell runs a script in the runner's container, in the folder with the code.
func (r Runner) Shell(t testing.TB, script string) harness.Result {
	t.Helper()
	return r.Exec(t, "tf-runner", "sh", "-ec", "cd /tmp; "+script).Run(t)
}

// Take runs steps of OpenTofu: init, workspace=NAME, plan, show, apply, output or state. The plan is the file tfplan.
func (r Runner) Take(t testing.TB, steps ...string) harness.Result {
	t.Helper()
	return r.Shell(t, "exec tf-runner "+strings.Join(steps, " "))
}

func (r Root) reconcileWithStandIn(t testing.TB) Condition {
	t.Helper()
	runner := r.StartRunner(t)
	defer runner.Delete(t)
	steps := []string{"init", "plan", "apply"}
	if workspace := r.Get(t).Spec.Workspace; workspace != "" && workspace != "default" {
		steps = slices.Insert(steps, 1, "workspace="+workspace)
	}
	switch result := runner.Take(t, steps...); {
	case result.ExitCode != 0:
		return Condition{Type: "Ready", Status: "False", Message: result.Stderr}
	case strings.Contains(result.Stdout, "No changes."):
		return Condition{Type: "Ready", Status: "True", Reason: noChanges}
	}
	return Condition{Type: "Ready", Status: "True"}
}
