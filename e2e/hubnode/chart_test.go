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
	return harness.Command{Path: harness.Tool(t, "helm"), Dir: harness.RepoPath("deploy", "hub"), Args: []string{
		"template", "hub", "chart", "--namespace=auth", "--values=values.yaml", "--values=" + harness.TempFile(t, "more.yaml", values),
	}}
}

func check(t *testing.T, manifests string) harness.Result {
	t.Helper()
	return harness.Command{Path: harness.Tokenbroker(t), Args: []string{"check", "-"}, Stdin: manifests}.Run(t)
}

func TestCheckPassesWhatIsRendered(t *testing.T) {
	for want, manifests := range map[string]string{
		"ok: Deployment auth/hub":           template(t, "").Output(t),
		"ok: Terraform tofu-k8s/k8s-config": platform.Render(t, "hub/roots"),
	} {
		result := check(t, manifests)
		result.WantExit(t, 0, want)
		if said := result.Stdout + result.Stderr; strings.Contains(said, "warning") {
			t.Error(said)
		}
	}
	// It does read the grants, which the schema cannot compare with the targets.
	check(t, template(t, "settings: {hub: {grants: [{caller: cluster, match: {namespace: a}, targets: [vault]}]}}").Output(t)).
		WantExit(t, 2, `unknown target "vault"`)
}

func TestOptionalParts(t *testing.T) {
	plain := template(t, "networkPolicy: {enabled: false}").Output(t)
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
		`image: {tag: ""}`:             "/image/tag",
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

func TestAlertRules(t *testing.T) {
	promtool := harness.Command{Path: harness.OptionalTool(t, "PROMTOOL"), Dir: harness.TempDir(t)}
	_, rule, _ := strings.Cut(template(t, "monitoring: {enabled: true}").With("--show-only=templates/monitoring.yaml").Output(t), "kind: PrometheusRule")
	_, rules, _ := strings.Cut(rule, "\nspec:\n")
	harness.WriteFile(t, promtool.Dir, "rules.yaml", rules)
	harness.WriteFile(t, promtool.Dir, "alerts.yaml", harness.ReadFile(t, "testdata/alerts.yaml"))
	promtool.With("test", "rules", "alerts.yaml").Output(t)
}
