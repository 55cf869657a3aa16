package bench_test

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const largeBody = 200_000_000

type filler struct{}

func (filler) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// upstream answers with 1 KB of JSON, or with as much as was posted.
func upstream(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if posted, _ := io.Copy(io.Discard, r.Body); posted > 0 {
		_, _ = io.CopyN(w, filler{}, posted)
		return
	}
	_, _ = io.WriteString(w, strings.Repeat(`{"key":1},`, 100))
}

func (s *bench) proxying() {
	server, ca := testkit.TLSServer(s.B, http.HandlerFunc(upstream))
	caFile, own, bare := harness.TempFile(s.B, "ca.pem", string(ca)), harness.FreeAddr(s.B), harness.FreeAddr(s.B)
	startBareServer(s.B, bare, server.URL, "SSL_CERT_FILE="+caFile)
	start := func() (launch, string) {
		broker := s.start(1, ready, "TOKENBROKER_TARGET_T0_URL="+server.URL, "TOKENBROKER_TARGET_T0_CA_FILE="+caFile, "TOKENBROKER_TARGET_T0_PROXY_ADDR="+own)
		return broker, "Bearer " + harness.ReadFile(s.B, filepath.Dir(broker.address)+"/tokens/t0")
	}

	// The bare proxy's caller sends the token itself, so that the upstream does the same work.
	direct := s.start(1, ready)
	token := harness.ReadFile(s.B, filepath.Dir(direct.address)+"/tokens/t0")
	direct.Kill()
	broker, key := start()
	rates := medians(7, get("tcp", own, "/", "Authorization: "+key).rate(s.B), get("tcp", bare, "/", "Authorization: Bearer "+token).rate(s.B))
	s.compare("Proxied requests a second", rates[0], "bare proxy", rates[1], atLeast(0.9))
	broker.Kill()

	broker, key = start()
	defer broker.Kill()
	before := memory(s.B, broker.Process, "VmRSS")
	request := testkit.Must(http.NewRequest(http.MethodPost, "http://"+own, io.LimitReader(filler{}, largeBody)))
	request.Header.Set("Authorization", key)
	reply, err := http.DefaultClient.Do(request)
	testkit.Check(s.B, err)
	defer reply.Body.Close()
	if n, err := io.Copy(io.Discard, reply.Body); n != largeBody {
		s.Fatalf("%d bytes came back: %v", n, err)
	}
	s.state("Memory growth for 200 MB each way, MiB", memory(s.B, broker.Process, "VmHWM")-before, atMost(10))
}
