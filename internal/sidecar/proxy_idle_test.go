package sidecar

import (
	"io"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/providers"
)

// Argo CD's client dials once for each of its services as it starts, and never again.
func TestIdleConnectionStaysOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pipes, served, log := testkit.NewPipeListener(), make(chan error), slog.New(slog.DiscardHandler)
		// With no credential the answer is 503, and nothing is sent upstream.
		tokens := testkit.Must(engine.New(engine.Options{Config: new(config.Config), Log: log}))
		p := &loopbackProxy{
			key: "key", address: pipes.Addr().String(), sidecar: &Sidecar{engine: tokens},
			provider: providers.Get("argocd"), forwarder: testkit.Must(proxy.New(target.Spec{}, log)),
		}
		go func() { served <- listen.NewGate(proxyLimits).Serve(t.Context(), p.newServer(), pipes, log) }()
		t.Cleanup(func() { testkit.Check(t, <-served) })

		dial := func(http2 bool) *http.ClientConn {
			transport := &http.Transport{Protocols: new(http.Protocols), DialContext: pipes.DialContext}
			transport.Protocols.SetHTTP1(!http2)
			transport.Protocols.SetUnencryptedHTTP2(http2)
			conn := testkit.Must(transport.NewClientConn(t.Context(), "http", p.address))
			t.Cleanup(func() { _ = conn.Close() })
			return conn
		}
		use := func(name string, conn *http.ClientConn) {
			request := testkit.Must(http.NewRequest(http.MethodGet, p.url(), nil))
			request.Header.Set("Token", p.key)
			reply, err := conn.RoundTrip(request)
			if err != nil || reply.StatusCode != http.StatusServiceUnavailable {
				t.Fatalf("%s: got %v, %v", name, reply, err)
			}
			_, _ = io.Copy(io.Discard, reply.Body)
			_ = reply.Body.Close()
		}
		conns := map[string]*http.ClientConn{"HTTP/1.1": dial(false), "HTTP/2": dial(true)}
		for name, conn := range conns {
			use(name, conn)
		}
		conns["HTTP/2, not used yet"] = dial(true)
		time.Sleep(24 * time.Hour)
		for name, conn := range conns {
			use(name+", a day later", conn)
		}
	})
}
