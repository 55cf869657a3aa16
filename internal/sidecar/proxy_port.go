package sidecar

import (
	"bytes"
	"crypto/tls"
	"io"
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
		const handshakeRecord = 22
		first := make([]byte, 1)
		n, _ := socket.Read(first)
		whole := rewoundConn{socket.(stream), io.MultiReader(bytes.NewReader(first[:n]), socket)}
		if first[0] == handshakeRecord {
			return tls.Server(whole, l.config)
		}
		return whole
	})}, nil
}

// A stream is a connection whose directions can end one at a time.
type stream interface {
	net.Conn
	CloseWrite() error
}

// A rewoundConn gives again the byte that has been read from it.
type rewoundConn struct {
	stream
	reader io.Reader
}

func (c rewoundConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

// A dualConn is a socket whose bytes may go through TLS.
type dualConn struct {
	net.Conn
	stream func() stream
}

func (c dualConn) Read(p []byte) (int, error)  { return c.stream().Read(p) }
func (c dualConn) Write(p []byte) (int, error) { return c.stream().Write(p) }
func (c dualConn) CloseWrite() error           { return c.stream().CloseWrite() }
