package bench_test

import (
	"bufio"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func proxied(path, token string) string {
	return fmt.Sprintf("GET /proxy/forgejo%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n\r\n", path, token)
}

// BenchmarkHubFairness times a CI job's requests while the pods of another grant take all that they can.
func BenchmarkHubFairness(b *testing.B) {
	var table report
	defer table.print(b, "The hub")
	site := hubtest.NewSite(b, harness.FreeAddr(b))
	site.Edit(", service_account: k8s-config}, targets: [kubernetes]", "}, targets: [kubernetes, forgejo]")
	var watches atomic.Int64
	site.Service.HandleFunc("/quick", func(http.ResponseWriter, *http.Request) {})
	site.Service.HandleFunc("/watch", func(_ http.ResponseWriter, r *http.Request) {
		watches.Add(1)
		defer watches.Add(-1)
		<-r.Context().Done()
	})
	hub, job := startHub(b, site), site.JobToken()

	failed := 0
	// The job takes turns at the proxy and the token endpoint, with a pause between its requests.
	percentile99 := func() float64 {
		conn := testkit.Must(hub.dial())
		defer conn.Close()
		reader, requests := bufio.NewReader(conn), []string{proxied("/quick", job), tokenRequest(job, "argocd")}
		times := make([]float64, 1000)
		for i := range times {
			time.Sleep(time.Millisecond)
			start := time.Now()
			if send(conn, reader, requests[i%2]) != nil {
				failed++
			}
			times[i] = millisecondsSince(start)
		}
		return slices.Sorted(slices.Values(times))[len(times)*99/100]
	}
	times := medians(5, func() float64 {
		refused, stop := crowd(b, hub)
		defer testkit.Eventually(b, "the watches to end", func() bool { return watches.Load() == 0 })
		defer stop()
		testkit.Eventually(b, "the grant to be at its limit", func() bool { return refused.Load() > 100 })
		return percentile99()
	}, percentile99)
	table.compare("99th percentile beside a grant at its limits, ms", times[0], "a quiet hub", times[1], atMost(3))
	table.state("Requests that failed beside it", float64(failed), atMost(0))

	const sidecars, callsAtOnce = 1000, 4
	var keptOut atomic.Int64
	inParallel(16, sidecars, func(next func() (int, bool)) {
		for i, ok := next(); ok; i, ok = next() {
			request := proxied("/quick", site.PodToken(fmt.Sprint("idle-", i)))
			for range callsAtOnce { // Each call has a connection of its own, which then stays open.
				conn := testkit.Must(hub.dial())
				b.Cleanup(func() { _ = conn.Close() })
				if send(conn, bufio.NewReader(conn), request) != nil {
					keptOut.Add(1)
				}
			}
		}
	})
	failed = 0
	percentile99()
	table.state("Requests that failed among and after 1,000 idle sidecars", float64(keptOut.Load())+float64(failed), atMost(0))
	table.state("Peak memory through all that, MiB", memory(b, hub.process, "VmHWM"), atMost(hubMemoryLimit))
}

// crowd has two ServiceAccounts of one grant ask for 128 watches each. A watch that is refused is
// asked for again at once, whatever Retry-After says.
func crowd(b *testing.B, hub runningHub) (refused *atomic.Int64, stop func()) {
	ctx, cancel := context.WithCancel(b.Context())
	refused = new(atomic.Int64)
	var callers sync.WaitGroup
	for i := range 256 {
		request := proxied("/watch", hub.Cluster.PodToken("iac", fmt.Sprint("busy-", i%2), "a", hub.URL))
		conn := testkit.Must(hub.dial())
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		callers.Go(func() {
			for reader := bufio.NewReader(conn); ; refused.Add(1) {
				if err := send(conn, reader, request); ctx.Err() != nil {
					return
				} else if err == nil || !strings.Contains(err.Error(), "limit of its share") {
					b.Errorf("a watch ended with %v", err)
					return
				}
			}
		})
	}
	return refused, func() { cancel(); callers.Wait() }
}
