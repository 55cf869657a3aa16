package bench_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// BenchmarkKanidmSessions shows how real Kanidm slows as exchanges leave their sessions on an account.
func BenchmarkKanidmSessions(b *testing.B) {
	const sample, sessions = 50, 3000
	kanidm := harness.StartKanidm(b, harness.OptionalTool(b, "KANIDMD"))
	secrets := exchange.Credentials{SubjectToken: exchange.NewSecret(kanidm.Grant(harness.Writer, "kubernetes"))}
	client := testkit.Must(exchange.New(exchange.Config{
		IssuerURL: kanidm.Site.URL, Audience: "kubernetes", Scopes: []string{"openid", "groups"}, Transport: transport.NewPool(transport.Route{CA: string(kanidm.Site.CA)}, nil),
	}))
	times := make([]float64, sessions)
	for i := range times {
		start := time.Now()
		_, err := client.Exchange(b.Context(), secrets)
		testkit.Check(b, err)
		times[i] = millisecondsSince(start)
	}
	var r report
	for _, n := range []int{1400, sessions} {
		r.compare(fmt.Sprintf("An exchange at %d sessions, ms", n), median(times[n-sample:n]), "a new account", median(times[:sample]), goal{})
	}
	r.print(b, "Kanidm")
}
