// Package process runs the command that `run` was given as if nothing stood
// between, and keeps other processes of the same user out of this one.
package process

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A StartError means that the command did not start.
type StartError struct {
	Err error
}

func (e *StartError) Error() string { return "cannot start the command: " + e.Err.Error() }

// ExitCode is what a shell would report.
func (e *StartError) ExitCode() int {
	if errors.Is(e.Err, exec.ErrNotFound) || errors.Is(e.Err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// Become replaces this process with the command. It returns only a *StartError.
func Become(args, environ []string) error {
	path, err := exec.LookPath(args[0])
	if err == nil {
		err = syscall.Exec(path, args, environ)
	}
	return &StartError{err}
}

// Notify is signal.Notify, except that an ignored signal stays so: under nohup,
// the command should ignore it too.
func Notify(c chan<- os.Signal, signals ...os.Signal) {
	for _, s := range signals {
		if !signal.Ignored(s) {
			signal.Notify(c, s)
		}
	}
}

// windDownLimit bounds the wait for what a killed command left running.
const windDownLimit = 5 * time.Minute

// Run passes signals on to the command and returns how it ended, as an Exit.
//
// Each signal must arrive once, because OpenTofu takes a second interrupt as an
// order to stop without saving its state. A terminal signals the whole process
// group, and so do some CI runners. With a terminal, the command stays in our
// group, as job control needs; without one, it gets a group of its own.
func Run(args, environ []string) error {
	signals := make(chan os.Signal, 8)
	Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)

	hasTerminal, _ := terminal()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = environ, os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = attributes(!hasTerminal)
	adoptOrphans()
	if err := cmd.Start(); err != nil {
		return &StartError{err}
	}

	var status syscall.WaitStatus
	var err error
	exited := inBackground(func() { status, err = reap(-1, cmd.Process.Pid) })
	for {
		select {
		case s := <-signals:
			forward(cmd.Process, s.(syscall.Signal))
		case <-exited:
			if err == nil && status.Signaled() {
				windDown(cmd.Process.Pid, hasTerminal, status.Signal(), signals)
			}
			return cmp.Or[error](err, Exit{status.ExitStatus(), status.Signal()})
		}
	}
}

func forward(process *os.Process, s syscall.Signal) {
	hasTerminal, foreground := terminal()
	fromKeyboard := s == syscall.SIGINT || s == syscall.SIGQUIT
	switch {
	case fromKeyboard && foreground:
	case fromKeyboard && !hasTerminal && syscall.Kill(-process.Pid, s) == nil:
	default:
		// Not to the group: OpenTofu's providers ignore an interrupt, but would die of this.
		_ = process.Signal(s)
	}
}

// windDown waits for the rest of the command's group. A shell dies of a signal at
// once, while the OpenTofu that it started still needs its tokens.
func windDown(pid int, hasTerminal bool, killer syscall.Signal, signals <-chan os.Signal) {
	group := pid
	switch {
	case !slices.Contains([]syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}, killer):
		return
	case hasTerminal:
		group = syscall.Getpgrp()
	case killer != syscall.SIGINT:
		_ = syscall.Kill(-group, killer)
	}
	ended, limit := inBackground(func() { _, _ = reap(-group, 0) }), time.After(windDownLimit)
	for {
		select {
		case s := <-signals:
			if !hasTerminal {
				_ = syscall.Kill(-group, s.(syscall.Signal))
			}
		case <-ended:
			return
		case <-limit:
			return
		}
	}
}

// reap collects the children that wait4 finds among, until pid is one or none is left.
func reap(among, pid int) (status syscall.WaitStatus, err error) {
	for {
		ended, err := syscall.Wait4(among, &status, 0, nil)
		if ended == pid || err != nil && !errors.Is(err, syscall.EINTR) {
			return status, err
		}
	}
}

func inBackground(f func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	return done
}

func terminal() (present, foreground bool) {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return false, false
	}
	defer unix.Close(tty)
	group, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	return true, err == nil && group == unix.Getpgrp()
}
