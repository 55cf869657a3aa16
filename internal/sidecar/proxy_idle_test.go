package sidecar

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/providers"
)

// Argo CD's client dials once for each of its services as it starts, and never again.
func TestIdleConnectionStaysOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		provider, _ := providers.Lookup("argocd")
		pipes, served, log := testkit.NewPipeListener(), make(chan error), slog.New(slog.DiscardHandler)
		p := &loopbackProxy{
			proxyIdentity: proxyIdentity{Key: "key"}, url: url.URL{Scheme: "http", Host: pipes.Addr().String()},
			target: target.Spec{Name: "argocd", Service: target.Service{Provider: provider.Name, URL: "https://argocd.example.com"}},
		}
		// Without a credential the answer is 503, and nothing is sent upstream.
		p.handler = testkit.Must(proxy.New(proxy.Config{
			Target: p.target, Authenticate: p.authenticate, Log: log, Count: func(int) {},
			Credential: func(context.Context) (exchange.Token, error) {
				return exchange.Token{}, &exchange.Error{Code: exchange.IssuerUnavailable}
			},
		}))
		go func() { served <- newProxyBudget().gate.Serve(t.Context(), p.newServer(), pipes, log) }()
		t.Cleanup(func() { testkit.Check(t, <-served) })

		dial := func(http2 bool) *http.ClientConn {
			transport := &http.Transport{Protocols: new(http.Protocols), DialContext: pipes.DialContext}
			transport.Protocols.SetHTTP1(!http2)
			transport.Protocols.SetUnencryptedHTTP2(http2)
			conn := testkit.Must(transport.NewClientConn(t.Context(), "http", p.url.Host))
			t.Cleanup(func() { _ = conn.Close() })
			return conn
		}
		use := func(name string, conn *http.ClientConn) {
			request := testkit.Must(http.NewRequest(http.MethodGet, p.url.String(), nil))
			request.Header.Set("Token", p.Key)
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
