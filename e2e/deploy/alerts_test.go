package deploy_test

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/platform"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
)

func TestAlertRules(t *testing.T) {
	promtool := harness.Command{Path: harness.OptionalTool(t, "PROMTOOL"), Dir: harness.TempDir(t)}
	harness.WantIn(t, platform.Render(t, "monitoring"), "kind: PodMonitor", "kind: PrometheusRule")
	_, rules, _ := strings.Cut(harness.ReadFile(t, deployDir("monitoring/rules.yaml")), "\nspec:\n")
	harness.WriteFile(t, promtool.Dir, "rules.yaml", rules)
	harness.WriteFile(t, promtool.Dir, "alerts.yaml", harness.ReadFile(t, "testdata/alerts.yaml"))
	promtool.With("test", "rules", "alerts.yaml").Output(t)

	issuer := harness.StartIssuer(t)
	endless := issuer.Grant(harness.Writer, "kubernetes")
	apiToken, addr := issuer.NewAPIToken("tofu-k8s", devissuer.APITokenOptions{Expiry: time.Now().Add(time.Hour)}), harness.FreeAddr(t)
	harness.StartBroker(t, "metrics_addr: "+addr+"\ntargets:\n  kubernetes:", issuer.Site.Env(t, apiToken)...)
	promtool.Stdin = harness.API{URL: "http://" + addr}.Call(t, http.MethodGet, "/metrics", "")
	promtool.With("check", "metrics").Output(t)
	harness.WantIn(t, promtool.Stdin, regexp.MustCompile(`tokenbroker_\w+`).FindAllString(rules, -1)...)

	// The rules look back a day, so a token with no expiry needs a value too, to replace its predecessor's.
	addr = harness.FreeAddr(t)
	harness.StartBroker(t, "metrics_addr: "+addr+"\ntargets:\n  kubernetes:", issuer.Site.Env(t, endless)...)
	harness.WantIn(t, harness.API{URL: "http://" + addr}.Call(t, http.MethodGet, "/metrics", ""),
		`tokenbroker_api_token_expiry_timestamp_seconds{target="kubernetes"} +Inf`)
}
