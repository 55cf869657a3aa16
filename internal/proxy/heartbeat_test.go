package proxy

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A lossyConn counts the pings that a client sends, and can drop all that it writes.
type lossyConn struct {
	net.Conn
	dead  *atomic.Bool
	pings *atomic.Int32
}

func (c lossyConn) Write(p []byte) (int, error) {
	const frameType, ping = 3, 6
	if c.dead.Load() {
		return len(p), nil
	}
	if len(p) > frameType && p[frameType] == ping {
		c.pings.Add(1)
	}
	return c.Conn.Write(p)
}

func TestDeadGRPCConnectionIsNoticedAndAQuietOneIsNotPinged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := testkit.NewPipeListener()
		upstream := &http.Server{Handler: http.HandlerFunc(testkit.Hang), Protocols: new(http.Protocols)}
		upstream.Protocols.SetUnencryptedHTTP2(true)
		go func() { _ = upstream.Serve(listener) }()
		defer upstream.Close()

		p := testkit.Must(New(target.Spec{Name: "a", Service: target.Service{URL: "http://127.0.0.1:1"}}, noLog))
		defer p.Close()
		var dead atomic.Bool
		var pings atomic.Int32
		p.http2 = transport.NewPool(transport.Route{}, func(t *http.Transport) {
			forGRPC(t)
			t.DialContext = func(context.Context, string, string) (net.Conn, error) {
				return lossyConn{listener.Dial(), &dead, &pings}, nil
			}
		})

		const quiet = time.Hour + time.Second
		time.AfterFunc(quiet, func() { dead.Store(true) })
		start, reply, request := time.Now(), httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/service/method", nil)
		request.Header.Set("Content-Type", "application/grpc")
		p.Forward(reply, request, new(rig).caller(""))
		if noticed := time.Since(start) - quiet; noticed < 0 || noticed > 30*time.Second || reply.Header().Get("Grpc-Status") != grpcUnavailable || pings.Load() != 0 {
			t.Errorf("%v after the connection died, and after %d pings, the caller got %v", noticed, pings.Load(), reply.Header())
		}
	})
}
