package hub_test

import (
	"io"
	"log/slog"
	"net/http"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// BenchmarkToken is one request without its network, for profiles. e2e/bench has the whole.
func BenchmarkToken(b *testing.B) {
	for _, algorithm := range []jose.SignatureAlgorithm{jose.RS256, jose.ES256} {
		b.Run(string(algorithm), func(b *testing.B) {
			site := hubtest.NewSite(b, "127.0.0.1:1")
			site.Jobs.UseAlgorithm(algorithm)
			h, stop, err := hub.WithoutListeners(testkit.Must(site.Load()),
				hub.Options{Log: slog.New(slog.NewJSONHandler(io.Discard, nil))})
			defer stop()
			testkit.Check(b, err)
			form := hubtest.Form(site.JobToken(), "argocd").Encode()
			b.ReportAllocs()
			for b.Loop() {
				if reply := postTo(h, form); reply.Code != http.StatusOK {
					b.Fatal(reply.Body)
				}
			}
		})
	}
}
