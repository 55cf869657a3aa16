package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// windDown plays OpenTofu: it counts its signals, and still needs a token after the first.
// A shell would not do, since it merges signals that come close together.
func windDown() {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	fmt.Println("started in", os.Getenv("TOKENBROKER_DIR"))
	<-signals
	var err error
	for range 20 {
		err = errors.Join(err, exec.Command("tokenbroker", "token", "kubernetes").Run())
	}
	fmt.Printf("signals: %d, errors: %v\n", 1+len(signals), err)
	os.Exit(41)
}

const windDownArgument, woundDown = "wind-down", "signals: 1, errors: <nil>"

func runWindDown(t *testing.T, shell ...string) program {
	args := slices.Concat([]string{"run", "--"}, shell, []string{testkit.Must(os.Executable()), windDownArgument})
	return command(t, testkit.NewWorld(t).Environ(), args...)
}

func TestRunPassesEachSignalOnOnce(t *testing.T) {
	t.Parallel()
	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		p := runWindDown(t).start(t)
		p.awaitOutput(t, "started in")
		dir := strings.TrimSpace(strings.TrimPrefix(p.stdout.String(), "started in "))
		// To the whole group, as CI runners send it.
		testkit.Check(t, syscall.Kill(-p.Process.Pid, s))
		testkit.WantIn(t, p.wantExit(t, 41), woundDown)
		if _, err := os.Stat(dir); !filepath.IsAbs(dir) || err == nil {
			t.Errorf("%v: %q is left", s, dir)
		}
	}
}

func TestNextRunRemovesWhatAKilledOneLeft(t *testing.T) {
	t.Parallel()
	runtimeDir := testkit.Dir(t)
	environ := append(testkit.NewWorld(t).Environ(), "XDG_RUNTIME_DIR="+runtimeDir)
	count := func() int {
		tokens, _ := filepath.Glob(runtimeDir + "/*/tokens/*")
		return len(tokens)
	}
	command(t, environ, "run", "sh", "-c", "kill -9 $PPID").wantExit(t, -1)
	left := count()
	// The inner run must spare the outer one's folder.
	command(t, environ, append([]string{"run", "sh", "-ec", `env "$@" tokenbroker run true; tokenbroker ready`, "sh"}, environ...)...).wantExit(t, 0)
	if left != 1 || count() != 0 {
		t.Errorf("%d token files, then %d", left, count())
	}
}

func onTerminal(t *testing.T, p program) *os.File {
	p.Stdout, p.Stderr = nil, nil
	terminal := testkit.Must(pty.Start(p.Cmd))
	t.Cleanup(func() { _ = terminal.Close() })
	go func() { _, _ = io.Copy(p.stdout, terminal) }()
	return terminal
}

func TestControlCArrivesOnce(t *testing.T) {
	t.Parallel()
	p := runWindDown(t)
	terminal := onTerminal(t, p)
	p.awaitOutput(t, "started")
	fmt.Fprint(terminal, "\x03")
	p.wantExit(t, 41)
	p.awaitOutput(t, woundDown)
}

// A script goes on to its next line unless the program died of the interrupt.
func TestRunDiesOfTheInterruptThatKilledItsCommand(t *testing.T) {
	t.Parallel()
	p := command(t, testkit.NewWorld(t).Environ(), "run", "sh", "-c", "kill -INT $$")
	p.wantExit(t, -1)
	testkit.WantIn(t, p.ProcessState.String(), "interrupt")
}

func TestDoctorHasColourOnATerminal(t *testing.T) {
	t.Parallel()
	p := command(t, testkit.NewWorld(t).Environ(), "doctor")
	onTerminal(t, p)
	p.awaitOutput(t, "\x1b[32mPASS\x1b[0m")
	p.wantExit(t, 0)
}
