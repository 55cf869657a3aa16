package check_test

import (
	"fmt"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const release = `apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: tokenbroker, namespace: flux-system}
spec:
  releaseName: hub
  targetNamespace: iac
  values:
    roots:
      k8s-config: {account: tofu-k8s, targets: [kubernetes]}
      gone: null
    settings:
      issuer_url: https://idm.example.com
      targets:
        kubernetes: {url: "https://kube.example.com"}
        argocd:
      hub:
        grants:
          - {caller: cluster, match: {namespace: by-hand}, account: other, targets: [argocd]}
`

// servedRoot is a root that someone wrote by hand, in the namespace of the release's entry.
var servedRoot = edit(throughHub, "namespace: flux-system", "namespace: tofu-k8s-config",
	"value: https://idm.example.com", "value: https://hub.iac.svc",
	"audience: https://idm.example.com", "audience: https://hub.iac.svc")

func TestRootsAndTheirHub(t *testing.T) {
	both := release + "---\n" + servedRoot
	for name, c := range map[string]struct{ manifests, problem, warning string }{
		"all is well":           {manifests: both},
		"a domain from Flux":    {manifests: edit(both, "kube.example.com", "kube.${DOMAIN}")},
		"a namespace from Flux": {manifests: edit(both, "namespace: tofu-k8s-config", "namespace: ${NAMESPACE}")},
		"a grant from Flux": {
			manifests: edit(both, "{account: tofu-k8s,",
				`{namespace: "${NAMESPACE}", account: tofu-k8s,`), warning: "no grant",
		},
		"another namespace": {
			manifests: edit(both, "namespace: tofu-k8s-config",
				"namespace: other"), problem: `namespace is "other", not "tofu-k8s-config"`,
		},
		"another account": {
			manifests: edit(both, "  runnerPodTemplate:", "  serviceAccountName: mine\n  runnerPodTemplate:"),
			problem:   `service_account is "mine", not "tf-runner"`,
		},
		"a planner": {
			manifests: edit(both, "  name: k8s-config\n",
				"  name: k8s-config-pr-5\n"), problem: `pod is "k8s-config-pr-5-tf-runner"`,
		},
		"another target": {manifests: edit(both, "targets: [kubernetes]", "targets: [argocd]"),
			problem: "no grant of kubernetes"},
		"another hub": {
			manifests: edit(both, "releaseName: hub",
				"releaseName: other"), problem: "https://hub.iac.svc, and no hub in the input has that url",
		},
		"a grant to flux-system": {manifests: edit(release, "by-hand", "flux-*"),
			problem: "grant 1 admits pods of flux-system"},
		"a grant to the controller's own namespace": {
			manifests: edit(release, "    roots:",
				"    controller: {namespace: by-hand}\n    roots:"), problem: "admits pods of by-hand",
		},
		"a grant to another account there": {
			manifests: edit(release, "by-hand",
				"flux-system, service_account: a"), warning: "admits pods of flux-system",
		},
		"an open grant": {manifests: edit(release, "namespace: by-hand", "pod: a"),
			problem: "admits pods of every namespace"},
		"a typo in an entry": {manifests: edit(release, "[kubernetes]", "[kubernets]"),
			problem: "k8s-config: grant 2"},
		"a typo in a setting": {manifests: edit(release, "{url:", "{ulr:"), problem: `unknown setting "ulr"`},
		"values from elsewhere": {
			manifests: edit(release, "[argocd]", "[vault]", "  values:",
				"  valuesFrom: [{kind: Secret, name: a}]\n  values:"),
			warning: `unknown target "vault"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := run(c.manifests)
			if len(r.problems) != min(len(c.problem), 1) || c.problem == "" && r.passed == 0 {
				t.Fatalf("got %+v", r)
			}
			testkit.WantIn(t, fmt.Sprint(r.problems), c.problem)
			testkit.WantIn(t, fmt.Sprint(r.warnings), c.warning)
		})
	}
}
