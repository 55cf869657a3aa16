// Package listen runs the broker's HTTP servers within limits, so that callers
// who have not proved who they are can neither use up the memory nor keep out
// those who have.
package listen

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Serve runs server until ctx ends, with TLS if it has a TLSConfig, and closes
// listener. The server's read, write and idle timeouts are left to the caller.
// A request's TLS field is always nil.
func (g *Gate) Serve(ctx context.Context, server *http.Server, listener net.Listener, logger *slog.Logger) error {
	if server.TLSConfig != nil {
		// Each conn does the TLS, so the server gets both protocols in the clear.
		server.TLSConfig.NextProtos = []string{"h2", "http/1.1"}
		server.Protocols = PlainProtocols()
	}
	requests, endRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer endRequests()
	server.BaseContext = func(net.Listener) context.Context { return requests }
	server.ReadHeaderTimeout = 5 * time.Second
	server.MaxHeaderBytes = g.limits.HeaderBytes
	server.DisableGeneralOptionsHandler = true
	server.ErrorLog = DebugLog(logger)
	server.HTTP2 = &http.HTTP2Config{
		// At this limit a client waits in silence, so a handler's own limit should come first.
		MaxConcurrentStreams: 1000,
		// By default each connection may hold a frame of 1 MiB, and each stream 1 MiB of unread body.
		MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerConnection: 1 << 20, MaxReceiveBufferPerStream: 64 << 10,
	}
	g.watchUnproven(server)

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(gatedListener{listener, ctx, g, server.TLSConfig}) }()
	select {
	case err := <-failed:
		_ = server.Close()
		return fmt.Errorf("serving %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(requests, g.limits.StopGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	<-failed
	return nil
}

// PlainProtocols are HTTP/1.1 and HTTP/2 in the clear, for a server whose listener does any TLS.
func PlainProtocols() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

type connKey struct{}

// connOf is the connection of a request, or nil if no Gate serves it.
func connOf(r *http.Request) *conn {
	c, _ := r.Context().Value(connKey{}).(*conn)
	return c
}

// watchUnproven lets Hold and PeerUID find a request's connection, and keeps account of
// what the server holds for the connections that are not proven.
func (g *Gate) watchUnproven(server *http.Server) {
	handler := server.Handler
	server.ConnContext = func(ctx context.Context, c net.Conn) context.Context {
		return context.WithValue(ctx, connKey{}, c)
	}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c := connOf(r); r.ProtoMajor > 1 && !c.proven.Load() {
			g.charge(c, streamCost)
		}
		handler.ServeHTTP(w, r)
	})
	server.ConnState = func(c net.Conn, state http.ConnState) {
		if state == http.StateIdle {
			g.mu.Lock()
			defer g.mu.Unlock()
			c.(*conn).load = 0
		}
	}
}

// Hold records that the caller of r has shown who it is. Its connection is never
// closed for a stranger's, and not for another caller's until release is called.
// Hold fails if every place is held.
func Hold(r *http.Request) (release func(), err error) {
	c := connOf(r)
	if c == nil {
		return func() {}, nil
	}
	return func() { c.gate.release(c) }, c.gate.hold(c)
}

// DebugLog takes the lines of net/http, which are mostly about clients that hung up.
func DebugLog(logger *slog.Logger) *log.Logger { return log.New(debugWriter{logger}, "", 0) }

type debugWriter struct{ logger *slog.Logger }

func (w debugWriter) Write(line []byte) (int, error) {
	w.logger.Debug("http", "detail", text.Quoted(string(line)))
	return len(line), nil
}
