package doctor_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const wallSettings = `targets: {forgejo: {url: "https://git.example.com", signed: true, audience: a}}
hub:
  url: https://tokenbroker.tokenbroker.svc
  state: {secret: tokenbroker-state}
  callers: {cluster: {kind: kubernetes}}
  grants:
    - {caller: cluster, match: {namespace: tofu-a, service_account: "ci-*"}, targets: [forgejo]}
    - {caller: cluster, match: {namespace: tofu-b, service_account: custom}, targets: [forgejo]}
    - {caller: cluster, match: {namespace: "team-*"}, targets: [forgejo]}
`

func TestTheHubInACluster(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, harness.ClusterOptions{})
	for _, namespace := range []string{"tokenbroker", "flux-system", "tofu-a", "tofu-b"} {
		cluster.Apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+namespace+"}}")
	}
	own := cluster.AsPod(t, "tokenbroker", "hub")
	file := harness.TempFile(t, "hub.yaml", wallSettings)
	settings := testkit.Must(testkit.Must(config.Read(config.Sources{FileFlag: file})).Check()).Hub
	// allow binds a rule in a namespace, or everywhere, and returns what takes it away.
	allow := func(namespace, subject, rule string) (remove func()) {
		kind := "Role"
		if namespace == "" {
			kind = "ClusterRole"
		}
		manifests := fmt.Sprintf(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %[1]s,
  metadata: {name: %[2]q, namespace: %[3]q}, rules: [{%[4]s}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: %[1]sBinding, metadata: {name: %[2]q, namespace: %[3]q},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: %[1]s, name: %[2]q},
  subjects: [{kind: User, name: %[2]q}, {kind: Group, name: %[2]q}]}`,
			kind, subject, namespace, rule)
		cluster.Apply(t, manifests)
		return func() {
			remove := cluster.Admin(t, "delete", "--filename=-")
			remove.Stdin = manifests
			remove.Output(t)
		}
	}
	// The API server takes a moment to follow a change of rights.
	wantWall := func(result, words string, trusted ...string) {
		t.Helper()
		harness.Eventually(t, words, func() error {
			checks := doctor.ExamineWall(t.Context(), own, settings, trusted)
			if len(checks) != 2 || checks[0].Result != result || !strings.Contains(checks[0].Message, words) ||
				!strings.Contains(checks[1].Message, "team-*/*, tofu-a/ci-* were not checked") {
				return fmt.Errorf("got %+v", checks)
			}
			return nil
		})
	}
	const account, secrets = "system:serviceaccount:", `apiGroups: [""], resources: [secrets], `

	wantWall(client.Fail, "does not let the hub")
	allow("", account+"tokenbroker:hub",
		"apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]")
	allow("tofu-a", account+"tofu-a:tf-runner", secrets+`verbs: ["*"]`)
	wantWall(client.Pass, "no runner's ServiceAccount has")

	for _, c := range []struct {
		namespace, subject, rule, words string
		readsState                      bool
	}{
		{"", account + "flux-system:tf-runner", secrets + `verbs: ["*"]`,
			"flux-system/tf-runner can read Secrets in every namespace", true},
		{"flux-system", account + "flux-system:tf-runner", secrets + "verbs: [create]",
			"flux-system (it may create secrets)", true},
		{"tokenbroker", account + "tofu-b:custom", secrets + "verbs: [get], resourceNames: [tokenbroker-state]",
			"tofu-b/custom can read", true},
		{"tokenbroker", "system:serviceaccounts:tofu-a", `apiGroups: [""], resources: [pods/exec], verbs: [create]`,
			"create pods/exec", true},
		{"tokenbroker", account + "tofu-a:tf-runner", secrets + "verbs: [patch]", "patch secrets", true},
		{"flux-system", account + "tofu-a:tf-runner", "apiGroups: [batch], resources: [cronjobs], verbs: [update]",
			"update cronjobs", true},
		{"tofu-a", account + "tofu-b:tf-runner", secrets + "verbs: [watch]",
			"tofu-b/tf-runner can read Secrets in namespace tofu-a", false},
	} {
		remove := allow(c.namespace, c.subject, c.rule)
		wantWall(client.Fail, c.words)
		readers := testkit.Must(doctor.StateReaders(t.Context(), own, settings))
		if (len(readers) == 3) != c.readsState || !slices.Contains(readers, "team-*/*") {
			t.Errorf("%s: the state's readers are %v", c.words, readers)
		} else if c.readsState {
			wantWall(client.Warn, "told to trust it", readers...)
		}
		remove()
	}

	t.Run("the CA reaches the namespaces that the chart has prepared", func(t *testing.T) {
		cluster.Admin(t, "create", "configmap", signing.ConfigMap, "--namespace=tofu-a").Output(t)
		allow("tofu-a", account+"tokenbroker:hub",
			`apiGroups: [""], resources: [configmaps], verbs: [patch], resourceNames: [`+signing.ConfigMap+"]")
		for _, roots := range []string{"first", "second"} {
			harness.Eventually(t, "only tofu-b to fail", func() error {
				failed := signing.Publish(t.Context(), own, roots, []string{"tofu-a", "tofu-b"})
				if !slices.Equal(failed, []string{"tofu-b"}) {
					return fmt.Errorf("failed: %v", failed)
				}
				return nil
			})
			cluster.Admin(t, "get", "configmap", signing.ConfigMap, "--namespace=tofu-a").
				With(`--output=jsonpath={.data.ca\.crt}`).Run(t).WantExit(t, 0, roots)
		}
	})
}
