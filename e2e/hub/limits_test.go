package hub_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// The hub gives a request 5 s to arrive and its reply 15 s to leave.
func TestOnlyAGrantedProxyRequestMayTakeItsTime(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, harness.FreeAddr(t))
	site.Service.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	harness.StartHub(t, site)

	slowUpload := func(major int) func(*testing.T) {
		return func(t *testing.T) {
			client := site.Client()
			client.Transport.(*http.Transport).ForceAttemptHTTP2 = major == 2
			body, upload := io.Pipe()
			time.AfterFunc(17*time.Second, func() { _, _ = io.WriteString(upload, "late"); _ = upload.Close() })
			request := testkit.Must(http.NewRequest(http.MethodPost, site.URL+"/proxy/forgejo/", io.MultiReader(strings.NewReader("early "), body)))
			request.Header.Set("Authorization", "Bearer "+site.JobToken())
			reply, err := client.Do(request)
			testkit.Check(t, err)
			defer reply.Body.Close()
			if echo, err := io.ReadAll(reply.Body); string(echo) != "early late" || reply.ProtoMajor != major {
				t.Errorf("got %q and %v over %s", echo, err, reply.Proto)
			}
		}
	}
	stall := func(start string) func(*testing.T) {
		return func(t *testing.T) {
			conn := testkit.Must(tls.Dial("tcp", strings.TrimPrefix(site.URL, "https://"), site.Client().Transport.(*http.Transport).TLSClientConfig))
			defer conn.Close()
			fmt.Fprint(conn, start)
			testkit.Check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
			if _, err := io.ReadAll(conn); err != nil {
				t.Errorf("the hub kept the connection: %v", err)
			}
		}
	}
	const unsentForm = " HTTP/1.1\r\nHost: hub\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: 100\r\n\r\n"
	testkit.Concurrently(t, map[string]func(*testing.T){
		"a slow upload in HTTP 1": slowUpload(1), "a slow upload in HTTP 2": slowUpload(2),
		"stalled headers": stall("POST /token HTTP/1.1\r\n"), "a stalled form": stall("POST /token" + unsentForm),
		"a stranger's stalled upload": stall("POST /proxy/forgejo/" + unsentForm),
	}, func(t *testing.T, run func(*testing.T)) { run(t) })
}
