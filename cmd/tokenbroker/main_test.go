package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// binary is the real program, as `go build` makes it on this machine.
var binary string

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, windDownArgument) {
		windDown()
	}
	// A background job ignores these, and its children would inherit that.
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
	dir := testkit.Must(os.MkdirTemp("/tmp", "tb"))
	defer os.RemoveAll(dir)
	binary = filepath.Join(testkit.Must(filepath.EvalSymlinks(dir)), "tokenbroker")
	output, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary).CombinedOutput()
	if err = errors.Join(err, os.Chmod(dir, 0o755)); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, output))
	}
	m.Run()
}

// A program is tokenbroker with only the given variables, and no terminal.
type program struct {
	*exec.Cmd
	stdout, stderr *testkit.Log
}

func command(t *testing.T, environ []string, args ...string) program {
	p := program{exec.CommandContext(t.Context(), binary, args...), new(testkit.Log), new(testkit.Log)}
	p.Env = append([]string{"PATH=" + filepath.Dir(binary) + ":/usr/bin:/bin"}, environ...)
	p.Stdout, p.Stderr, p.WaitDelay = p.stdout, p.stderr, 10*time.Second
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return p
}

func (p program) start(t *testing.T) program {
	t.Helper()
	testkit.Check(t, p.Start())
	t.Cleanup(func() { _ = p.Wait() })
	return p
}

// wantExit runs the program, or waits for it, and returns its standard output.
func (p program) wantExit(t *testing.T, code int) string {
	t.Helper()
	if p.Process == nil {
		p.start(t)
	}
	if _ = p.Wait(); p.ProcessState.ExitCode() != code {
		t.Fatalf("%q: %v, want exit code %d\n%s%s", p.Args[1:], p.ProcessState, code, p.stdout, p.stderr)
	}
	return p.stdout.String()
}

func (p program) awaitOutput(t *testing.T, words string) {
	t.Helper()
	testkit.Eventually(t, words, func() bool { return strings.Contains(p.stdout.String()+p.stderr.String(), words) })
}

func serve(t *testing.T, w *testkit.World, settings ...string) program {
	t.Helper()
	p := command(t, w.Environ(settings...), "serve").start(t)
	testkit.Eventually(t, "the broker to be ready", func() bool { return client.Client{Dir: w.Dir}.Ready(t.Context()) == nil })
	return p
}
