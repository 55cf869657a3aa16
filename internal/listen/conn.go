package listen

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"time"
)

// A gatedListener passes each connection through a Gate.
type gatedListener struct {
	net.Listener
	// ctx ends when the server is to stop.
	ctx  context.Context
	gate *Gate
	tls  *tls.Config
}

func (l gatedListener) Accept() (net.Conn, error) {
	for {
		socket, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &conn{Conn: socket, socket: socket, gate: l.gate, uid: userOf(socket)}
		if l.tls != nil {
			c.Conn = tls.Server(socket, l.tls)
		}
		if l.gate.limits.Unproven > 0 {
			l.gate.admit(l.ctx, c)
		} else if err := l.gate.hold(c); err != nil {
			refuse(socket, err)
			continue
		}
		return c, nil
	}
}

// refuse cannot block: the reply fits any new connection's buffer.
func refuse(socket net.Conn, cause error) {
	body := fmt.Sprintf(`{"error":"internal","message":%q,"hint":%q}`, cause, FullHint)
	const head = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nConnection: close\r\n"
	_, _ = fmt.Fprintf(socket, head+"Content-Length: %d\r\n\r\n%s", len(body), body)
	_ = socket.Close()
}

// A conn holds its place in a Gate until it is closed, even if a handler has
// hijacked it. It does the TLS itself, so that it sees what net/http is about to parse.
type conn struct {
	net.Conn
	socket       net.Conn
	gate         *Gate
	uid          int
	proven, gone atomic.Bool

	// The gate's lock guards the rest. load is what c has cost since it was last idle.
	admitted time.Time
	load     int
	// holds counts the reasons why c may not make way for another.
	holds int
}

func (c *conn) Read(p []byte) (int, error) {
	if c.proven.Load() {
		return c.Conn.Read(p)
	}
	// In HTTP/2, twelve bytes start a handler. This lets each one prove or charge
	// the connection before the next frame is read, so that they cannot pile up.
	runtime.Gosched()
	// TLS may still hold a whole record, with a thousand such frames.
	if c.gone.Load() {
		return 0, net.ErrClosed
	}
	n, err := c.Conn.Read(p)
	if plain, ok := errors.AsType[tls.RecordHeaderError](err); ok && plain.Conn != nil {
		const reply = "HTTP/1.0 400 Bad Request\r\n\r\ntokenbroker: this address takes HTTPS, not HTTP\n"
		_, _ = io.WriteString(c.socket, reply)
	}
	c.gate.charge(c, n+lineCost*bytes.Count(p[:n], []byte{'\n'}))
	return n, err
}

func (c *conn) Close() error {
	err := c.Conn.Close()
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.gate.drop(c)
	return err
}

// CloseWrite is how net/http ends an early reply without a reset, and how it
// passes on the end of one direction of an upgraded connection.
func (c *conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
