package hub_test

import (
	"context"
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
