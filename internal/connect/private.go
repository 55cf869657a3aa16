package connect

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/sidecar"
)

// Private runs a sidecar of its own while use does, and leaves nothing behind. A
// signal ends use's context but not the sidecar, because a command that is winding
// down still needs its tokens.
func Private(ctx context.Context, options sidecar.Options, use func(context.Context, Connection) error) error {
	interruptible, stop := process.UntilSignal(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	dir, err := PrivateDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	own := options.Config
	own.Dir, own.Install, own.SocketGID, own.MetricsAddr = dir, false, -1, ""
	options.QuietStart = true
	running, err := sidecar.Start(context.WithoutCancel(ctx), options)
	if err != nil {
		return err
	}
	defer func() {
		running.Stop()
		if err := running.Wait(); err != nil {
			options.Log.Warn(err.Error())
		}
	}()

	socket := client.Client{Dir: dir, Via: client.ViaEnv}
	if err = socket.Ready(interruptible); err == nil {
		err = use(interruptible, Connection{Broker: socket, Dir: dir, Config: own, Running: true})
	}
	if errors.Is(err, context.Canceled) {
		return context.Cause(interruptible)
	}
	return err
}

// PrivateDir makes a temporary folder. It prefers memory to disk, and needs a path short enough for a socket.
// The image has no /tmp, but container engines provide /dev/shm.
func PrivateDir() (dir string, err error) {
	const pattern = "tokenbroker-run-"
	for _, parent := range []string{os.Getenv("XDG_RUNTIME_DIR"), os.TempDir(), "/tmp", "/dev/shm"} {
		longest := files.Dir(parent + "/" + pattern + "4294967295")
		if !filepath.IsAbs(parent) || len(longest.Socket()) > listen.MaxSocketPath {
			continue
		}
		files.RemoveAbandoned(filepath.Join(parent, pattern+"*"))
		if dir, err = os.MkdirTemp(parent, pattern); err == nil {
			return dir, nil
		}
	}
	return "", fault.Usage("cannot create a private folder: "+err.Error(),
		"set TMPDIR to a writable folder with a short path")
}
