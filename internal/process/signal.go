package process

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// Killed is an error that ends this program as if by a signal.
type Killed syscall.Signal

func (k Killed) Error() string { return syscall.Signal(k).String() }

// ExitCode is how a shell reports the signal. After an interrupt it dies of the
// signal instead if it can, because only then does a calling script stop too.
func (k Killed) ExitCode() int {
	if syscall.Signal(k) == syscall.SIGINT && os.Getpid() != 1 && !signal.Ignored(syscall.SIGINT) {
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
		time.Sleep(time.Second) // Another thread may take the signal.
	}
	return 128 + int(k)
}

// UntilSignal returns a context that ends on one of the signals, with Killed as the cause.
func UntilSignal(ctx context.Context, wanted ...os.Signal) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	Notify(signals, wanted...)
	go func() {
		select {
		case s := <-signals:
			cancel(Killed(s.(syscall.Signal)))
		case <-ctx.Done():
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		cancel(nil)
	}
}
