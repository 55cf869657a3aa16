package node

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

// A Pod names a pod, which need not exist yet.
type Pod struct {
	Namespace, Name string

	node *Node
}

// A PodState is what the API says of a pod.
type PodState struct {
	Metadata struct{ UID, DeletionTimestamp string }
	Status   struct {
		Phase, PodIP                             string
		InitContainerStatuses, ContainerStatuses []ContainerStatus
	}
}

// A ContainerStatus is the state of one container.
type ContainerStatus struct {
	Name         string
	RestartCount int
	State        struct {
		Waiting    struct{ Reason, Message string }
		Terminated struct {
			ExitCode int
			Message  string
		}
	}
}

// Pod names a pod.
func (n *Node) Pod(namespace, name string) Pod { return Pod{namespace, name, n} }

// Pods lists those of a namespace that match a label selector.
func (n *Node) Pods(t testing.TB, namespace, selector string) []Pod {
	t.Helper()
	var pods []Pod
	list := n.admin.Call(t, http.MethodGet, "/api/v1/namespaces/"+namespace+"/pods?labelSelector="+url.QueryEscape(selector), "")
	for _, item := range harness.Decode[struct{ Items []named }](t, list).Items {
		pods = append(pods, n.Pod(namespace, item.Metadata.Name))
	}
	return pods
}

type named struct {
	Metadata struct{ Namespace, Name string }
}

// CreatePod creates a pod from its JSON, and does not wait for it.
func (n *Node) CreatePod(t testing.TB, manifest string) Pod {
	t.Helper()
	meta := harness.Decode[named](t, manifest).Metadata
	n.admin.Call(t, http.MethodPost, "/api/v1/namespaces/"+meta.Namespace+"/pods?fieldValidation=Strict", manifest)
	return n.Pod(meta.Namespace, meta.Name)
}

func (p Pod) path() string { return "/api/v1/namespaces/" + p.Namespace + "/pods/" + p.Name }

// State is the zero value while the pod does not exist.
func (p Pod) State(t testing.TB) PodState {
	t.Helper()
	if reply, err := p.node.admin.Do(http.MethodGet, p.path(), ""); err == nil && reply.Status == http.StatusOK {
		return harness.Decode[PodState](t, reply.Body)
	}
	return PodState{}
}

// AwaitPhase waits for Running, Succeeded or Failed. It fails the test at once if the pod ends in another.
func (p Pod) AwaitPhase(t testing.TB, phase string) (state PodState) {
	t.Helper()
	Await(t, "the pod "+p.Name+" to be "+phase, func() error {
		state = p.State(t)
		switch state.Status.Phase {
		case phase:
			return nil
		case "Succeeded", "Failed":
			t.Fatalf("the pod %s ended: %+v", p.Name, state.Status)
		}
		return fmt.Errorf("%+v", state.Status)
	})
	return state
}

// Log is what a container has written so far.
func (p Pod) Log(t testing.TB, container string) string {
	t.Helper()
	return p.node.admin.Call(t, http.MethodGet, p.path()+"/log?container="+container, "")
}

// Exec is a program to run in a container, with the container's user and variables.
func (p Pod) Exec(t testing.TB, container string, command ...string) harness.Command {
	t.Helper()
	return p.node.Admin(t, "exec", "--namespace", p.Namespace, p.Name, "--container", container, "--").With(command...)
}

// Volume leads from the test into an emptyDir of a running pod.
func (p Pod) Volume(t testing.TB, name string) string {
	t.Helper()
	return p.node.Path("/var/lib/kubelet/pods/" + p.State(t).Metadata.UID + "/volumes/kubernetes.io~empty-dir/" + name)
}

// Delete gives the pod one second to end, as tofu-controller does, and waits until it is gone.
func (p Pod) Delete(t testing.TB) {
	t.Helper()
	p.node.admin.Call(t, http.MethodDelete, p.path()+"?gracePeriodSeconds=1", "")
	p.AwaitGone(t)
}

// AwaitGone waits until no pod has this name.
func (p Pod) AwaitGone(t testing.TB) {
	t.Helper()
	Await(t, "the pod "+p.Name+" to be gone", func() error {
		if reply, err := p.node.admin.Do(http.MethodGet, p.path(), ""); reply.Status != http.StatusNotFound {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
}

// Await is harness.Eventually for what takes a cluster many steps, and so longer on a busy machine.
func Await(t testing.TB, what string, condition func() error) {
	t.Helper()
	harness.EventuallyWithin(t, 5*time.Minute, 200*time.Millisecond, what, condition)
}
