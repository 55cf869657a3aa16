package sidecar

import (
	"bufio"
	"crypto/tls"
	"net"
	"sync"
)

// A dualListener takes TLS and plain text on one port, and passes both on as plain text.
type dualListener struct {
	net.Listener
	config *tls.Config
}

func (l dualListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	// The first byte is awaited on first use, so that a silent client holds up nobody else.
	return dualConn{socket, sync.OnceValue(func() stream {
		const handshakeRecord = "\x16"
		buffered := bufferedConn{socket.(stream), bufio.NewReaderSize(socket, 1)}
		first, _ := buffered.reader.Peek(1)
		if string(first) == handshakeRecord {
			return tls.Server(buffered, l.config)
		}
		return buffered
	})}, nil
}

// A stream is a connection whose directions can end one at a time.
type stream interface {
	net.Conn
	CloseWrite() error
}

// A bufferedConn can be looked into before it is read.
type bufferedConn struct {
	stream
	reader *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// A dualConn is a socket whose bytes may go through TLS.
type dualConn struct {
	net.Conn
	stream func() stream
}

func (c dualConn) Read(p []byte) (int, error)  { return c.stream().Read(p) }
func (c dualConn) Write(p []byte) (int, error) { return c.stream().Write(p) }
func (c dualConn) CloseWrite() error           { return c.stream().CloseWrite() }
