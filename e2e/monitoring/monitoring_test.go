// Package monitoring_test runs the queries of the dashboard and of docs/monitoring.md.
package monitoring_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

// queries has the dashboard's queries of one kind of source by title, with its variables set as for a week.
func queries(t *testing.T, source string) map[string]string {
	dashboard := harness.Decode[struct {
		Panels []struct {
			Title      string
			Datasource struct{ Type string }
			Targets    []struct{ Expr string }
		}
	}](t, harness.ReadFile(t, harness.RepoPath("deploy", "monitoring", "dashboard", "tokenbroker.json")))
	variables := strings.NewReplacer("$job", "hub", "$namespace", "tokenbroker",
		"$__range_s", "604800", "$__range", "7d", "$__rate_interval", "2h")
	byTitle := map[string]string{}
	for _, panel := range dashboard.Panels {
		if panel.Datasource.Type == source {
			byTitle[panel.Title] = variables.Replace(panel.Targets[0].Expr)
		}
	}
	return byTitle
}

func TestQueriesOnSampleSeries(t *testing.T) {
	promtool := harness.Command{Path: harness.OptionalTool(t, "PROMTOOL"), Dir: harness.TempDir(t)}
	cases, all := harness.ReadFile(t, "testdata/queries.yaml"), queries(t, "prometheus")
	all["The guide"] = harness.GuideBlocks(t, "monitoring.md", "promql")[0]
	for title, query := range all {
		harness.WantIn(t, cases, "expr: "+title+"\n")
		cases = strings.ReplaceAll(cases, "expr: "+title+"\n", "expr: "+strconv.Quote(query)+"\n")
	}
	harness.WriteFile(t, promtool.Dir, "queries.yaml", cases)
	promtool.With("test", "rules", "queries.yaml").Output(t)
}

func TestQueriesFitARealHub(t *testing.T) {
	hub := hubtest.Start(t)
	api := harness.API{URL: hub.URL, CA: []byte(harness.ReadFile(t, hub.CAFile)), Header: http.Header{
		"Content-Type": {"application/x-www-form-urlencoded"},
	}}
	for _, target := range []string{"kubernetes", "kubernetes", "refused"} {
		_, err := api.Do(http.MethodPost, "/token", "grant_type=urn:ietf:params:oauth:grant-type:token-exchange"+
			"&subject_token_type=urn:ietf:params:oauth:token-type:jwt&audience="+target+"&subject_token="+
			hub.PodToken("a"))
		testkit.Check(t, err)
	}

	metrics := harness.API{URL: "http://" + hub.Server.MetricsAddr}.Call(t, http.MethodGet, "/metrics", "")
	harness.WantIn(t, metrics,
		`tokenbroker_hub_last_use_timestamp_seconds{account="",grant="root",target="kubernetes"}`)
	// This hub has no keeper, whose own tests hold the names of its metrics.
	harness.WantIn(t, metrics,
		regexp.MustCompile(`tokenbroker_[^k]\w+`).FindAllString(fmt.Sprint(queries(t, "prometheus")), -1)...)

	query := harness.NewWorkspace(t).Shell(harness.GuideBlock(t, "monitoring.md", "sh", "jq"))
	query.Stdin = "not JSON\n" + `{"time":"2020-01-01T00:00:00Z","msg":"granted","subject":"old"}` + "\n" +
		hub.Log.String()
	if got := strings.TrimSpace(query.Output(t)); got != "2 system:serviceaccount:iac:k8s-config\troot\t\tkubernetes" {
		t.Errorf("the log's query gives %q", got)
	}
	guide := strings.TrimSpace(harness.GuideBlocks(t, "monitoring.md", "logql")[0])
	harness.WantIn(t, fmt.Sprint(queries(t, "loki")), guide)
}
