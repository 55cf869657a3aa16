package platform

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
)

// A Root names a Terraform resource.
type Root struct {
	Namespace, Name string

	platform *Platform
}

// A Resource is the part of a Terraform resource that the tests read.
type Resource struct {
	Metadata struct {
		Namespace, Name string
		Generation      int
	}
	Spec struct {
		Path, ServiceAccountName string
		Workspace                string
		Vars                     []struct{ Name, Value string }
		SourceRef                struct{ Name string }
		VarsFrom                 []struct{ Name string }
		RunnerPodTemplate        struct {
			Metadata struct{ Labels map[string]string }
			Spec     struct {
				Env, VolumeMounts, Volumes, InitContainers []json.RawMessage
				SecurityContext                            json.RawMessage
			}
		}
	}
	Status struct {
		ObservedGeneration, ReconciliationFailures  int
		LastHandledReconcileAt, LastAppliedRevision string
		LastDriftDetectedAt                         string
		Plan                                        struct{ Pending string }
		Conditions                                  []Condition
	}
}

// A Condition is what `kubectl get terraform` shows.
type Condition struct{ Type, Status, Reason, Message string }

// Ready is the condition that sums up the last reconcile. Its status is Unknown during one.
func (r Resource) Ready() Condition {
	for _, condition := range r.Status.Conditions {
		if condition.Type == "Ready" {
			return condition
		}
	}
	return Condition{Type: "Ready", Status: "Unknown"}
}

// Root names a Terraform resource.
func (p *Platform) Root(namespace, name string) Root { return Root{namespace, name, p} }

func (r Root) path() string {
	return "/apis/infra.contrib.fluxcd.io/v1alpha2/namespaces/" + r.Namespace + "/terraforms/" + r.Name
}

// Get reads the resource.
func (r Root) Get(t testing.TB) Resource {
	t.Helper()
	return harness.Decode[Resource](t, r.platform.AdminAPI().Call(t, http.MethodGet, r.path(), ""))
}

// Patch changes the resource with a JSON merge patch.
func (r Root) Patch(t testing.TB, patch string) {
	t.Helper()
	r.platform.patch(t, r.path(), "application/merge-patch+json", patch)
}

// Delete removes the resource, and waits for the controller to finish with it.
func (r Root) Delete(t testing.TB) {
	t.Helper()
	r.platform.AdminAPI().Call(t, http.MethodDelete, r.path(), "")
	r.AwaitGone(t)
}

// AwaitGone waits until the controller has finished the resource's deletion.
func (r Root) AwaitGone(t testing.TB) {
	t.Helper()
	api := r.platform.AdminAPI()
	node.Await(t, r.Name+" to be gone", func() error {
		if reply, err := api.Do(http.MethodGet, r.path(), ""); reply.Status != http.StatusNotFound {
			return errors.Join(errors.New(reply.Body), err)
		}
		return nil
	})
}

// Pod is the runner's, which exists only during a reconcile.
func (r Root) Pod() node.Pod { return r.platform.Pod(r.Namespace, r.Name+"-tf-runner") }

// Await waits for the real controller to bring the resource to some state, and asks nothing of it.
func (r Root) Await(t testing.TB, what string, holds func(Resource) bool) Resource {
	t.Helper()
	return r.AwaitWithin(t, 5*time.Minute, what, holds)
}

// AwaitWithin is Await with another limit.
func (r Root) AwaitWithin(t testing.TB, limit time.Duration, what string, holds func(Resource) bool) (resource Resource) {
	t.Helper()
	harness.EventuallyWithin(t, limit, 200*time.Millisecond, r.Name+" "+what, func() error {
		if resource = r.Get(t); !holds(resource) {
			return fmt.Errorf("%+v", resource.Status)
		}
		return nil
	})
	return resource
}

// Request asks the real controller for a reconcile now, and returns what LastHandledReconcileAt will be after it.
func (r Root) Request(t testing.TB) string {
	t.Helper()
	request := rand.Text()
	r.Patch(t, fmt.Sprintf(`{"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": %q}}}`, request))
	return request
}

// Reconcile plans and applies the root in a new pod, and returns the outcome.
// Under the real controller, a root that is new or changed is being reconciled already.
func (r Root) Reconcile(t testing.TB) Condition {
	t.Helper()
	if !r.platform.Real {
		return r.reconcileWithStandIn(t)
	}
	var request string
	if now := r.Get(t); now.Status.ObservedGeneration == now.Metadata.Generation {
		request = r.Request(t)
	}
	return r.Await(t, "to be reconciled", func(now Resource) bool {
		return now.Status.ObservedGeneration == now.Metadata.Generation && now.Ready().Status != "Unknown" &&
			(request == "" || now.Status.LastHandledReconcileAt == request)
	}).Ready()
}

// Outcome is that of the reconcile that the real controller begins by itself for a new or changed root.
func (r Root) Outcome(t testing.TB) Condition {
	t.Helper()
	if !r.platform.Real {
		return r.reconcileWithStandIn(t)
	}
	return r.Await(t, "to be reconciled", func(now Resource) bool {
		// A source that is still being fetched is no outcome yet.
		return now.Status.ObservedGeneration == now.Metadata.Generation && now.Ready().Status != "Unknown" &&
			now.Ready().Reason != "ArtifactFailed"
	}).Ready()
}

// AwaitReady lets the real controller retry until the root is ready. The stand-in has one try.
func (r Root) AwaitReady(t testing.TB) Condition {
	t.Helper()
	if !r.platform.Real {
		outcome := r.reconcileWithStandIn(t)
		outcome.WantReady(t)
		return outcome
	}
	return r.Await(t, "to be ready", func(now Resource) bool {
		return now.Status.ObservedGeneration == now.Metadata.Generation && now.Ready().Status == "True"
	}).Ready()
}

const noChanges = "TerraformPlannedNoChanges"

// WantNoChanges fails the test unless a new resource becomes ready without applying anything.
func (r Root) WantNoChanges(t testing.TB) {
	t.Helper()
	conditions := append([]Condition{r.AwaitReady(t)}, r.Get(t).Status.Conditions...)
	if !slices.ContainsFunc(conditions, func(c Condition) bool { return c.Reason == noChanges }) ||
		slices.ContainsFunc(conditions, func(c Condition) bool { return c.Type == "Apply" }) {
		t.Errorf("the first plan of %s had changes: %+v", r.Name, conditions)
	}
}

// States holds the content of each state in the root's namespace, by its Secret's name.
func (r Root) States(t testing.TB) map[string]string {
	t.Helper()
	type secret struct {
		Metadata struct{ Name string }
		Data     struct{ TFState string }
	}
	path := "/api/v1/namespaces/" + r.Namespace + "/secrets?labelSelector=tfstateSecretSuffix%3D" + r.Name
	states := map[string]string{}
	for _, item := range harness.Decode[struct{ Items []secret }](t, r.platform.AdminAPI().
		Call(t, http.MethodGet, path, "")).Items {
		states[item.Metadata.Name] = item.Data.TFState
	}
	return states
}

// WantStates fails the test unless the root has exactly these states, and there are some.
func (r Root) WantStates(t testing.TB, want map[string]string) {
	t.Helper()
	if got := r.States(t); len(want) == 0 || !maps.Equal(got, want) {
		t.Errorf("%s has the states %q, which are not the %q that it had", r.Namespace,
			slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}

// WantReady fails the test unless the reconcile succeeded.
func (c Condition) WantReady(t testing.TB) {
	t.Helper()
	if c.Status != "True" {
		t.Fatalf("the root is not ready: %s: %s", c.Reason, c.Message)
	}
}

// WantFailure fails the test unless the reconcile failed, with each cause on the
// first line of its message. That line is all that `kubectl get` shows.
func (c Condition) WantFailure(t testing.TB, causes ...string) {
	t.Helper()
	if c.Status != "False" {
		t.Fatalf("the root did not fail: %+v", c)
	}
	first, _, _ := strings.Cut(c.Message, "\n")
	for _, cause := range causes {
		if !strings.Contains(first, cause) {
			t.Errorf("%q is not on the first line of:\n%s", cause, c.Message)
		}
	}
}
