package proxy

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func (r *rig) post(client *http.Client, path string, body io.Reader) *http.Response {
	r.t.Helper()
	request := testkit.Must(http.NewRequestWithContext(r.t.Context(), http.MethodPost, r.URL()+path, body))
	request.Header.Set("Authorization", "Bearer "+key)
	reply, err := client.Do(request)
	testkit.Check(r.t, err)
	return reply
}

func TestReplyMayStartBeforeTheUploadEnds(t *testing.T) {
	r := newRig(t, "generic", func(w http.ResponseWriter, r *http.Request) {
		controller := http.NewResponseController(w)
		_ = controller.EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); {
			fmt.Fprintln(w, strings.ToUpper(lines.Text()))
			_ = controller.Flush()
		}
	})
	client := &http.Client{Timeout: 30 * time.Second}
	defer client.CloseIdleConnections()
	upload, rest := io.Pipe()
	defer time.AfterFunc(client.Timeout, func() { _ = rest.Close() }).Stop()
	reply := r.post(client, "/", io.MultiReader(strings.NewReader("first\n"), upload))
	defer reply.Body.Close()
	fmt.Fprintln(rest, "second")
	_ = rest.Close()
	if body, err := io.ReadAll(reply.Body); string(body) != "FIRST\nSECOND\n" {
		t.Errorf("got %q, %v", body, err)
	}
}

// Whatever became of an upload, the next request on its connection must work.
func TestUnreadUploadsDoNotBreakTheConnection(t *testing.T) {
	r := newRig(t, "generic", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusConflict) })
	untrusting := newRig(t, "generic", ok, func(spec *target.Spec) { spec.CA = "" })
	client := &http.Client{Timeout: 30 * time.Second}
	defer client.CloseIdleConnections()
	for range 50 {
		for via, want := range map[*rig]int{r: http.StatusConflict, untrusting: http.StatusBadGateway} {
			reply := via.post(client, "/", bytes.NewReader(make([]byte, 20<<10)))
			_, err := io.Copy(io.Discard, reply.Body)
			if _ = reply.Body.Close(); err != nil || reply.StatusCode != want {
				t.Fatalf("got %s, %v", reply.Status, err)
			}
		}
	}
}

type duplexRecorder struct {
	*httptest.ResponseRecorder
	enabled bool
}

func (d *duplexRecorder) EnableFullDuplex() error {
	d.enabled = true
	return nil
}

// Without it, net/http closes even a finished upload under the transport's last
// read. That breaks a few replies in ten thousand, too few to wait for.
func TestProxyAsksForFullDuplex(t *testing.T) {
	r, reply := newRig(t, "generic", ok), &duplexRecorder{ResponseRecorder: httptest.NewRecorder()}
	request := httptest.NewRequest(http.MethodPost, r.URL()+"/", strings.NewReader("body"))
	request.Header.Set("Authorization", "Bearer "+key)
	if r.ServeHTTP(reply, request); reply.Code != http.StatusOK || !reply.enabled {
		t.Errorf("status %d, full duplex %v", reply.Code, reply.enabled)
	}
}
