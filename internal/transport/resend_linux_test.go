package transport

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAServerThatLosesPowerIsGivenUp(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	conn, err := NewPool(Route{}, nil).dial(t.Context(), "tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	socket, _ := conn.(*net.TCPConn).SyscallConn()
	_ = socket.Control(func(fd uintptr) {
		if limit, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT); limit != 15_000 {
			t.Errorf("data is resent for %d ms (%v)", limit, err)
		}
	})
}
