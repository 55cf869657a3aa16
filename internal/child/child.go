// Package child runs the command that `run` was given, as if nothing stood between.
package child

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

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

// Run passes signals on to the command and returns its exit code, or 128 plus
// the signal that killed it.
//
// Each signal must arrive once, because OpenTofu takes a second interrupt as an
// order to stop without saving its state. A terminal signals the whole process
// group, and so do some CI runners. With a terminal, the command stays in our
// group, as job control needs; without one, it gets a group of its own.
func Run(args, environ []string) (int, error) {
	signals := make(chan os.Signal, 8)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2} {
		if !signal.Ignored(s) { // Under nohup, the command should ignore it too.
			signal.Notify(signals, s)
		}
	}
	defer signal.Stop(signals)
	hasTerminal, _ := terminal()

	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = environ, os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = attributes(!hasTerminal)
	if err := cmd.Start(); err != nil {
		return 0, &StartError{err}
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	terminated := false
	for {
		select {
		case s := <-signals:
			terminated = terminated || s == syscall.SIGTERM
			forward(cmd.Process, s.(syscall.Signal))
		case err := <-exited:
			if terminated && !hasTerminal {
				// A shell dies of SIGTERM without passing it to what it started.
				_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM)
			}
			return exitCode(cmd.ProcessState, err)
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
		_ = process.Signal(s)
	}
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

func exitCode(state *os.ProcessState, err error) (int, error) {
	if state == nil {
		return 0, err
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return state.ExitCode(), nil
}
