package hub_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A call that is under way would hold a socket open, and so stop the simulated clock.
// These tests therefore run only the check that goes on beside one.
func TestWhatEndsAPodsStream(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		event  func(*world)
		within time.Duration
		reason string
	}{
		// A real API server adds up to 10 s, for which it remembers a token.
		"its pod is deleted":   {func(w *world) { w.Cluster.DeletePod("runner") }, 11 * time.Second, "the API server says"},
		"its grant is removed": {func(w *world) { w.edit("[forgejo]", "[argocd]") }, time.Second, "took the grant away"},
		"its token expires":    {func(*world) {}, never, ""},
		"the API server fails": {func(w *world) { w.Write("cluster.token", "refused") }, never, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inWorld(t, func(site *hubtest.Site) { site.Edit("[kubernetes]", "[forgejo]") }, func(w *world) {
				ctx, cancel := context.WithTimeout(context.Background(), never)
				defer cancel()
				stream := w.hub.Stream(ctx, w.PodToken("runner"), "forgejo")
				time.Sleep(time.Minute + time.Millisecond)
				c.event(w)
				happened := time.Now()
				<-stream.Done()
				if c.within == never && ctx.Err() == nil || time.Since(happened) > c.within {
					w.t.Errorf("it ended after %s: %v", time.Since(happened), context.Cause(stream))
				}
				testkit.WantIn(w.t, context.Cause(stream).Error(), c.reason)
			})
		})
	}
}

func TestAJobsStreamOutlastsAnOutageOfItsIssuer(t *testing.T) {
	t.Parallel()
	inWorld(t, func(site *hubtest.Site) { site.Jobs.SetLifetime(2 * time.Hour) }, func(w *world) {
		// This is past the hour for which the issuer's old keys serve.
		ctx, cancel := context.WithTimeout(context.Background(), 65*time.Minute)
		defer cancel()
		stream := w.hub.Stream(ctx, w.JobToken(), "forgejo")
		var outage mishap
		outage = func(r *http.Request) (*http.Response, error) {
			w.strike(wellKnown, outage)
			return mishaps["500"](r)
		}
		w.strike(wellKnown, outage)
		if <-stream.Done(); ctx.Err() == nil {
			w.t.Errorf("it ended: %v", context.Cause(stream))
		}
		w.want(w.get("/v1/targets", w.JobToken()), http.StatusServiceUnavailable)
	})
}
