// Package listen runs the broker's HTTP servers, with a limit on connections,
// on stalled clients and on the time it takes to stop.
package listen

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// MaxConnections is the limit for each listener.
const MaxConnections = 2048

const stopGrace = 300 * time.Millisecond

// Serve runs server until ctx ends, with TLS if it has a TLSConfig, and closes listener.
func Serve(ctx context.Context, server *http.Server, listener net.Listener, logger *slog.Logger) error {
	limited := &limitedListener{Listener: listener, plain: server.TLSConfig == nil}
	requests, endRequests := context.WithCancel(context.WithoutCancel(ctx))
	defer endRequests()
	server.BaseContext = func(net.Listener) context.Context { return requests }
	server.ConnState = limited.track
	server.ReadHeaderTimeout = 5 * time.Second
	server.DisableGeneralOptionsHandler = true
	server.ErrorLog = DebugLog(logger)

	failed := make(chan error, 1)
	go func() {
		if limited.plain {
			failed <- server.Serve(limited)
		} else {
			failed <- server.ServeTLS(limited, "", "")
		}
	}()
	select {
	case err := <-failed:
		_ = server.Close()
		return fmt.Errorf("serving %s: %w", listener.Addr(), err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(requests, stopGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	<-failed
	return nil
}

// DebugLog takes the lines of net/http, which are mostly about clients that hung up.
func DebugLog(logger *slog.Logger) *log.Logger { return log.New(debugWriter{logger}, "", 0) }

type debugWriter struct{ logger *slog.Logger }

func (w debugWriter) Write(line []byte) (int, error) {
	if w.logger.Enabled(context.Background(), slog.LevelDebug) {
		w.logger.Debug("http", "detail", text.Quoted(string(line)))
	}
	return len(line), nil
}

// A limitedListener refuses connections over the limit at once, where a queue
// would leave them hanging.
type limitedListener struct {
	net.Listener
	plain bool
	open  atomic.Int64
}

func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if l.open.Add(1) <= MaxConnections {
			return conn, nil
		}
		l.open.Add(-1)
		if l.plain {
			refuse(conn)
		}
		_ = conn.Close()
	}
}

func (l *limitedListener) track(_ net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		l.open.Add(-1)
	}
}

// refuse cannot block: the reply fits any new connection's buffer.
func refuse(conn io.Writer) {
	body := fmt.Sprintf(`{"error":"internal","message":"the broker is at its limit of %d connections","hint":"find the client that leaves connections open"}`, MaxConnections)
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body)
}
