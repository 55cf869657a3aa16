package testkit

import (
	"context"
	"net"
	"sync"
)

// A PipeListener connects in memory, so that its users can run on the clock of testing/synctest.
type PipeListener struct {
	backlog chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

// NewPipeListener returns a listener that claims the address 127.0.0.1:1.
func NewPipeListener() *PipeListener {
	return &PipeListener{backlog: make(chan net.Conn, 4096), closed: make(chan struct{})}
}

// Dial queues a connection, as the kernel does, and returns the client's end.
func (l *PipeListener) Dial() net.Conn {
	client, server := net.Pipe()
	l.backlog <- server
	return client
}

// DialContext is Dial for an http.Transport.
func (l *PipeListener) DialContext(context.Context, string, string) (net.Conn, error) {
	return l.Dial(), nil
}

// Accept returns the server's end of the oldest queued connection.
func (l *PipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.backlog:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close ends Accept.
func (l *PipeListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

// Addr is made up.
func (l *PipeListener) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }
