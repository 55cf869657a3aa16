package hub_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestIdleConnectionsKeepNobodyOut(t *testing.T) {
	f := start(t)
	f.Service.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})
	config, token := f.client.Transport.(*http.Transport).TLSClientConfig, f.JobToken()
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	for i := range 530 {
		conn := testkit.Must(tls.Dial("tcp", f.Server.Addr, config))
		defer conn.Close()
		fmt.Fprintf(conn, "GET /proxy/forgejo/ HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer %s\r\n\r\n", token)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		testkit.Check(t, err)
		if _ = response.Body.Close(); response.StatusCode != http.StatusOK {
			t.Fatalf("behind %d idle connections, a caller got %s", i, response.Status)
		}
	}
}

func TestEachGrantAndEachSubjectHasAShare(t *testing.T) {
	f := start(t)
	f.Edit(", service_account: k8s-config}, targets: [kubernetes]", "}, targets: [forgejo]")
	testkit.Check(t, f.Server.Reload())
	f.client.Transport.(*http.Transport).ForceAttemptHTTP2 = true
	f.Service.HandleFunc("/quick", func(http.ResponseWriter, *http.Request) {})
	f.Service.HandleFunc("/watch", func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	ctx, endWatches := context.WithCancel(t.Context())
	defer endWatches()
	// watchUntilRefused returns how many watches the ServiceAccount could open.
	watchUntilRefused := func(account string) int {
		token := f.Cluster.PodToken("iac", account, "a", f.URL)
		for open := 0; ; open++ {
			request := testkit.Must(http.NewRequestWithContext(ctx, http.MethodGet, f.URL+"/proxy/forgejo/watch", nil))
			request.Header.Set("Authorization", "Bearer "+token)
			response, err := f.client.Do(request)
			testkit.Check(t, err)
			t.Cleanup(func() { _ = response.Body.Close() })
			if response.StatusCode != http.StatusOK {
				body, _ := io.ReadAll(response.Body)
				r := f.want(reply{response.StatusCode, response.Header, string(body)}, 503, "limit of its share")
				testkit.WantIn(t, f.auditOf(r), `"msg":"refused"`, `"result":"limited"`, "limit of its share", `"status":503`)
				return open
			}
		}
	}
	first, second, third := watchUntilRefused("first"), watchUntilRefused("second"), watchUntilRefused("third")
	if first != 171 || second != 34 || third != 0 {
		t.Errorf("three subjects of one grant opened %d, %d and %d watches", first, second, third)
	}
	var others sync.WaitGroup
	for range 30 {
		others.Go(func() {
			if r := f.get("/proxy/forgejo/quick", f.JobToken()); r.status != http.StatusOK {
				t.Errorf("another grant got %d: %s", r.status, r.body)
			}
		})
	}
	others.Wait()
	testkit.WantIn(t, f.metrics(), `caller="cluster",result="limited",route="proxy",target="forgejo"} 3`,
		`caller="cluster",result="granted",route="proxy",target="forgejo"} 205`)

	endWatches()
	testkit.Eventually(t, "the places to be free again", func() bool {
		return f.get("/proxy/forgejo/quick", f.Cluster.PodToken("iac", "third", "a", f.URL)).status == http.StatusOK
	})
	if strings.Contains(f.Log.String(), "broken off") {
		t.Error("a watch that its caller ended is logged as broken off")
	}
}
