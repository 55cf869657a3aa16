package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"
	"time"
)

// forHTTP1 sets up the transport for all but gRPC, upgrades included.
func forHTTP1(t *http.Transport) {
	t.IdleConnTimeout = 30 * time.Second
	t.ExpectContinueTimeout = time.Second
	dial := t.DialContext
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return upstreamConn{conn, t}, nil
	}
}

// forGRPC sets up a transport that offers only HTTP/2, because Argo CD prefers
// HTTP/1.1 when it is offered both.
func forGRPC(t *http.Transport) {
	t.IdleConnTimeout = 30 * time.Second
	t.Protocols = new(http.Protocols)
	t.Protocols.SetHTTP2(true)
	t.Protocols.SetUnencryptedHTTP2(true)
	t.HTTP2 = &http.HTTP2Config{
		SendPingTimeout: pingAfter, PingTimeout: pingTimeout,
		// By default each caller that reads slowly could make the proxy hold 4 MiB.
		MaxReadFrameSize: 16 << 10, MaxReceiveBufferPerStream: 128 << 10, MaxReceiveBufferPerConnection: 4<<20 - 1,
	}
}

// An upstreamConn is an HTTP/1.1 connection to the service.
type upstreamConn struct {
	net.Conn
	pool *http.Transport
}

// Read empties the pool when a server has gone silent. Its other connections are
// dead too, and a second try on each of them would take as long again.
func (c upstreamConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, syscall.ETIMEDOUT) || errors.Is(err, syscall.EHOSTUNREACH) {
		c.pool.CloseIdleConnections()
	}
	return n, err
}

// Write leaves it to Read to find that the server has hung up. A server may
// refuse an upload and close, and net/http would report the failed write in
// place of the reply that is waiting to be read.
func (c upstreamConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET) {
		return len(p), nil
	}
	return n, err
}

// CloseWrite passes on the end of one direction of an upgraded connection.
func (c upstreamConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return errors.ErrUnsupported
}

type halfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// An upgraded is the upstream's side of an upgraded connection. It does the copying
// itself, because io.Copy would hold 32 KiB for each direction.
type upgraded struct{ halfCloser }

func (t upgraded) WriteTo(w io.Writer) (int64, error)  { return copyInSmallSteps(w, t.halfCloser) }
func (t upgraded) ReadFrom(r io.Reader) (int64, error) { return copyInSmallSteps(t.halfCloser, r) }

func copyInSmallSteps(w io.Writer, r io.Reader) (int64, error) {
	return io.CopyBuffer(w, r, make([]byte, 8<<10))
}
