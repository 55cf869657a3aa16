package hubnode_test

import (
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
)

// template renders the chart with the example values and some more, under names that are not the guide's.
func template(t *testing.T, values string) harness.Command {
	t.Helper()
	return templateOf(t, "hub", "auth", platform.ChartValues(t), values)
}

func templateOf(t *testing.T, release, namespace string, values ...string) harness.Command {
	t.Helper()
	helm := harness.Command{Path: harness.Tool(t, "helm"), Dir: harness.RepoPath("deploy", "hub")}.
		With("template", release, "chart", "--namespace", namespace)
	for _, text := range values {
		helm = helm.With("--values", harness.TempFile(t, "values.yaml", text))
	}
	return helm
}

func check(t *testing.T, manifests string) harness.Result {
	t.Helper()
	return harness.Command{Path: harness.Tokenbroker(t), Args: []string{"check", "-"}, Stdin: manifests}.Run(t)
}

func TestCheckPassesWhatIsRendered(t *testing.T) {
	result := check(t, template(t, "").Output(t))
	result.WantExit(t, 0, "ok: Deployment auth/hub", "ok: Terraform tofu-k8s-config/k8s-config")
	if said := result.Stdout + result.Stderr; strings.Contains(said, "warning") {
		t.Error(said)
	}
	// It does read the grants, which the schema cannot compare with the targets.
	check(t, template(t, "settings: {hub: {grants: [{caller: cluster, match: {namespace: a}, targets: [dns]}]}}").
		Output(t)).
		WantExit(t, 2, `unknown target "dns"`)
}

func TestOptionalParts(t *testing.T) {
	plain := template(t, "{networkPolicy: {enabled: false}, roots: null}").Output(t)
	harness.WantIn(t, plain, "url: https://hub.auth.svc\n")
	for _, kind := range []string{"NetworkPolicy", "Certificate", "PodMonitor", "PrometheusRule"} {
		if strings.Contains(plain, "kind: "+kind) {
			t.Errorf("it has a %s", kind)
		}
	}
	harness.WantIn(t, template(t, `
settings: {hub: {url: "https://hub.example.com:8443/"}}
tls: {certManager: {issuerRef: {kind: ClusterIssuer, name: private}}}
monitoring: {enabled: true, labels: {release: prometheus}}`).Output(t),
		"url: https://hub.example.com:8443\n", "dnsNames:\n    - \"hub.example.com\"\n", `{"kind":"ClusterIssuer","name":"private"}`,
		"kind: PodMonitor", "\n    release: prometheus\n", `up{job="auth/hub"}`)
}

func TestSchemaNamesTheWrongValue(t *testing.T) {
	for values, place := range map[string]string{
		`image: {repository: ""}`:                               "/image/repository",
		`roots: {K8s: {targets: [kubernetes]}}`:                 "'K8s' not allowed",
		`roots: {dns: {path: ./dns}}`:                           "missing property 'targets'",
		`roots: {dns: {target: [kubernetes]}}`:                  "'target' not allowed",
		`roots: {dns: {targets: [forgejo], spec: {}}}`:          "'path' required",
		`roots: {k8s-config: {namespace: Tofu}}`:                "/roots/k8s-config/namespace",
		`source: {url: "git@git.example.com:infra/iac.git"}`:    "/source/url",
		`source: {branch: main}`:                                "'branch' not allowed",
		`source: {ref: {tag: 1.10}}`:                            "/source/ref/tag",
		`settings: {hub: {state: {dir: /var/lib/tokenbroker}}}`: "/settings/hub/state",
		`replica: 3`:                   "'replica' not allowed",
		`networkPolicy: {callers: []}`: "/networkPolicy/callers",
		`tls: {certManager: {issuerRef: {kind: Issuer}}}`:    "/tls/certManager/issuerRef",
		`settings: {metrics_addr: ":1"}`:                     "/settings/metrics_addr",
		`settings: {hub: {url: "http://hub.example.com"}}`:   "/settings/hub/url",
		`settings: {targets: {argocd: {ca_file: ./ca.pem}}}`: "/settings/targets/argocd/ca_file",

		`settings: {hub: {grants: [{caller: cluster, match: {}, targets: [argocd]}]}}`:               "/settings/hub/grants/0/match",
		`settings: {hub: {grants: [{caller: cluster, match: {namespace: 010}, targets: [argocd]}]}}`: "/settings/hub/grants/0/match/namespace",
	} {
		template(t, values).Run(t).WantExit(t, 1, place)
	}
}

func TestTemplateNamesTheMistake(t *testing.T) {
	for values, words := range map[string]string{
		`roots: {dns: {path: ./dns, account: a, targets: [dns]}}`:         `roots.dns.targets: settings.targets has no "dns"`,
		`roots: {dns: {path: ./dns, targets: [kubernetes]}}`:              "roots.dns.account is missing",
		`roots: {k8s-config: {account: tokenbroker}}`:                     "tokenbroker is the keeper",
		`roots: {forgejo-config: {account: a}}`:                           "roots.forgejo-config.account has no effect",
		`roots: {k8s-config: {namespace: tofu-argocd-config}}`:            "belongs to roots.argocd-config",
		`roots: {k8s-config: {namespace: flux-system}}`:                   "belongs to the controller",
		`roots: {k8s-config: {namespace: auth}}`:                          "belongs to the hub",
		`roots: {k8s-config: {namespace: kube-system}}`:                   "belongs to Kubernetes",
		`roots: {k8s-config: {spec: {path: ./other}}}`:                    "write it as roots.k8s-config.path",
		`roots: {k8s-config: {spec: {serviceAccountName: admin}}}`:        "roots.k8s-config.spec.serviceAccountName",
		`roots: {k8s-config: {spec: {destroyResourcesOnDeletion: true}}}`: "set spec.destroy",
		`source: null`: "source is missing",
		`settings: {hub: {callers: {cluster: {kind: oidc}}}}`:               "settings.hub.callers.cluster",
		`settings: {hub: {accounts: {tofu-k8s: {token_file: /secrets/a}}}}`: `settings.hub.accounts has no "tofu-argocd"`,
	} {
		template(t, values).Run(t).WantExit(t, 1, words)
	}
}

func TestAlertRules(t *testing.T) {
	promtool := harness.Command{Path: harness.OptionalTool(t, "PROMTOOL"), Dir: harness.TempDir(t)}
	_, rule, _ := strings.Cut(template(t, "monitoring: {enabled: true}").With("--show-only=templates/monitoring.yaml").Output(t), "kind: PrometheusRule")
	_, rules, _ := strings.Cut(rule, "\nspec:\n")
	harness.WriteFile(t, promtool.Dir, "rules.yaml", rules)
	harness.WriteFile(t, promtool.Dir, "alerts.yaml", harness.ReadFile(t, "testdata/alerts.yaml"))
	promtool.With("test", "rules", "alerts.yaml").Output(t)
}
