package process

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// An Exit is an error that ends this program without a word: by a signal if it has one, else with Status.
type Exit struct {
	Status int
	Signal syscall.Signal
}

func (e Exit) Error() string { return fmt.Sprintf("exit status %d, signal %d", e.Status, e.Signal) }

// Code is the exit code as a shell would report it. After an interrupt it dies of
// the signal instead if it can, because only then does a calling script stop too.
func (e Exit) Code() int {
	if e.Signal <= 0 {
		return e.Status
	} else if e.Signal == syscall.SIGINT && os.Getpid() != 1 && !signal.Ignored(syscall.SIGINT) {
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
		time.Sleep(time.Second) // Another thread may take the signal.
	}
	return 128 + int(e.Signal)
}

// UntilSignal returns a context that ends on one of the signals, with an Exit as the cause.
// Call the other result once, to stop listening.
func UntilSignal(ctx context.Context, wanted ...os.Signal) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, 1)
	Notify(signals, wanted...)
	go func() {
		for s := range signals {
			cancel(Exit{Signal: s.(syscall.Signal)})
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
		cancel(nil)
	}
}
