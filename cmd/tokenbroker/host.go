package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/child"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/server"
	"github.com/tokenbroker/tokenbroker/internal/sidecar"
)

// host runs a private broker while use does, and leaves nothing behind. A signal
// ends use's context but not the broker: a command that is winding down still
// needs its tokens.
func host(ctx context.Context, own *config.Config, use func(context.Context, connection) error) error {
	interruptible, stop := interruptContext(ctx)
	defer stop()
	dir, err := privateDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	self, err := executable()
	if err != nil {
		return err
	}
	own.Dir, own.Install, own.SocketGID, own.MetricsAddr = dir, false, -1, ""
	running, err := sidecar.Start(context.WithoutCancel(ctx), sidecar.Options{
		Config: own, Log: newLogger(own, slog.LevelWarn), Executable: self, Version: releaseVersion(), QuietStart: true,
	})
	if err != nil {
		return err
	}
	defer func() {
		running.Stop()
		if err := running.Wait(); err != nil {
			warn(err.Error())
		}
	}()

	c := connection{socket: client.Client{Dir: dir, Via: server.ViaEnv}}
	if err = c.socket.Ready(interruptible); err == nil {
		err = use(interruptible, c)
	}
	if errors.Is(err, context.Canceled) {
		return context.Cause(interruptible)
	}
	return err
}

// interruptContext ends on a signal to stop, with killedBy as the cause.
func interruptContext(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	child.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() {
		select {
		case s := <-signals:
			cancel(killedBy(s.(syscall.Signal)))
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		cancel(nil)
	}
}

// privateDir prefers memory to disk, and needs a path short enough for a socket.
// The image has no /tmp, but container engines provide /dev/shm.
func privateDir() (dir string, err error) {
	const pattern = "tokenbroker-run-"
	for _, parent := range []string{os.Getenv("XDG_RUNTIME_DIR"), os.TempDir(), "/tmp", "/dev/shm"} {
		if longest := files.Dir(parent + "/" + pattern + "4294967295"); !filepath.IsAbs(parent) || len(longest.Socket()) > listen.MaxSocketPath {
			continue
		}
		files.RemoveAbandoned(filepath.Join(parent, pattern+"*"))
		if dir, err = os.MkdirTemp(parent, pattern); err == nil {
			return dir, nil
		}
	}
	return "", fault.Usage("cannot create a private folder: "+err.Error(), "set TMPDIR to a writable folder with a short path")
}
