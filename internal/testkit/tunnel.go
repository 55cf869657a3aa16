package testkit

import (
	"io"
	"net"
	"net/http"
)

// Tunnel answers a CONNECT request as an HTTP proxy does, with the connection that dial makes.
func Tunnel(w http.ResponseWriter, dial func() (net.Conn, error)) {
	server, err := dial()
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer server.Close()
	caller, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	_, _ = io.WriteString(caller, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		defer caller.Close()
		_, _ = io.Copy(caller, server)
	}()
	_, _ = io.Copy(server, buffered)
}
