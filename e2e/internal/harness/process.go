package harness

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const (
	stopLimit   = 10 * time.Second
	shownLogEnd = 15
)

// A Process is a program running in the background.
type Process struct {
	Started time.Time

	name    string
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start runs the program until the test ends. A failed test shows the end of its log.
func (c Command) Start(t testing.TB) *Process {
	t.Helper()
	p := &Process{
		name: c.name(), cmd: c.prepare(context.Background(), t),
		logPath: filepath.Join(TempDir(t), "log"), exited: make(chan struct{}),
	}
	log, err := os.Create(p.logPath)
	testkit.Check(t, err)
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.Started = time.Now()
	testkit.Check(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait()
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			lines := strings.SplitAfter(p.Log(), "\n")
			t.Logf("end of the log of %s:\n%s", p.name, strings.Join(lines[max(0, len(lines)-shownLogEnd):], ""))
		}
	})
	return p
}

// PID is the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log is the standard output and error so far.
func (p *Process) Log() string {
	log, _ := os.ReadFile(p.logPath)
	return string(log)
}

// Kill ends the process as kill -9 does, and waits for it.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Stop sends SIGTERM and returns the exit code, or -1 if a signal ended the process.
func (p *Process) Stop() int {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
	case <-time.After(stopLimit):
		p.Kill()
	}
	return p.cmd.ProcessState.ExitCode()
}

// AwaitLog waits until the process has written some words.
func (p *Process) AwaitLog(t testing.TB, words string) {
	t.Helper()
	p.Await(t, words, func() error {
		if !strings.Contains(p.Log(), words) {
			return errors.New("not in the log")
		}
		return nil
	})
}

// Await is Eventually for a condition that cannot come true once the process has ended.
func (p *Process) Await(t testing.TB, what string, condition func() error) {
	t.Helper()
	Eventually(t, what, func() error {
		t.Helper()
		err := condition()
		select {
		case <-p.exited:
			if err != nil {
				t.Fatalf("waiting for %s: %s ended: %v", what, p.name, p.cmd.ProcessState)
			}
		default:
		}
		return err
	})
}

// AwaitEnd returns the exit code once the process has ended by itself.
func (p *Process) AwaitEnd(t testing.TB) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(runLimit):
		t.Fatalf("%s has not ended", p.name)
	}
	return p.cmd.ProcessState.ExitCode()
}
