package listen

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"syscall"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// MaxSocketPath is the longest path that a socket can have here.
const MaxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - 1

// Socket listens at path, for this user and, unless gid is -1, that group.
// Closing the listener leaves the file, which by then may be a successor's.
func Socket(ctx context.Context, path string, gid int) (net.Listener, error) {
	if len(path) > MaxSocketPath {
		return nil, fault.Usage(fmt.Sprintf(
			"dir is too long: the socket's path has %d bytes and the limit is %d", len(path), MaxSocketPath),
			"choose a shorter dir")
	}
	// Linux gives the file the socket's mode, so it is never open to others, whatever the umask.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		return conn.Control(func(fd uintptr) { _ = syscall.Fchmod(int(fd), 0o600) })
	}}
	listener, err := config.Listen(ctx, "unix", path)
	if err != nil {
		return nil, err
	}
	listener.(*net.UnixListener).SetUnlinkOnClose(false)
	mode := os.FileMode(0o600)
	if gid >= 0 {
		mode, err = 0o660, os.Chown(path, -1, gid)
	}
	if err == nil {
		err = os.Chmod(path, mode)
	}
	if err != nil {
		_ = listener.Close()
		return nil, fault.Usage("cannot set who may use the socket: "+err.Error(),
			"set socket_group to a group that this user is in")
	}
	return listener, nil
}

// TCP listens at the address that a setting gives.
func TCP(setting, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fault.Usage("cannot listen on "+setting+": "+err.Error(), "choose a free port, or port 0 for any")
	}
	return listener, nil
}

// PeerUID is the user who sent a request over a unix connection that a Gate serves, or -1.
func PeerUID(r *http.Request) int { return connOf(r).uid }

func userOf(socket net.Conn) int {
	uid := -1
	if unixConn, ok := socket.(*net.UnixConn); ok {
		raw, _ := unixConn.SyscallConn() // It fails only for a connection that was never opened.
		_ = raw.Control(func(fd uintptr) { uid = peerUID(int(fd)) })
	}
	return uid
}
