package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// windDown counts its signals, and still needs a token after the first.
const windDown = `
n=0; trap 'n=$((n+1))' INT TERM HUP
echo "started in $TOKENBROKER_DIR"
while [ $n = 0 ]; do tokenbroker ready; done
tokenbroker token kubernetes > /dev/null && tokenbroker token kubernetes > /dev/null && exit $((40+n))`

func TestRunPassesEachSignalOnOnce(t *testing.T) {
	t.Parallel()
	w := testkit.NewWorld(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		p := command(t, w.Environ(), "run", "--", "sh", "-c", windDown).start(t)
		p.awaitOutput(t, "\n")
		// To the whole group, as CI runners send it.
		testkit.Check(t, syscall.Kill(-p.Process.Pid, signal))
		dir := strings.TrimSpace(strings.TrimPrefix(p.wantExit(t, 41), "started in "))
		if _, err := os.Stat(dir); !filepath.IsAbs(dir) || err == nil {
			t.Errorf("%v: %q is left", signal, dir)
		}
	}
}

func onTerminal(t *testing.T, p process) *os.File {
	p.Stdout, p.Stderr = nil, nil
	terminal := testkit.Must(pty.Start(p.Cmd))
	t.Cleanup(func() { _ = terminal.Close() })
	go func() { _, _ = io.Copy(p.stdout, terminal) }()
	return terminal
}

func TestControlCArrivesOnce(t *testing.T) {
	t.Parallel()
	p := command(t, testkit.NewWorld(t).Environ(), "run", "--", "sh", "-c", windDown)
	terminal := onTerminal(t, p)
	p.awaitOutput(t, "started")
	fmt.Fprint(terminal, "\x03")
	p.wantExit(t, 41)
}

func TestDoctorHasColourOnATerminal(t *testing.T) {
	t.Parallel()
	p := command(t, testkit.NewWorld(t).Environ(), "doctor")
	onTerminal(t, p)
	p.awaitOutput(t, "\x1b[32mPASS\x1b[0m")
	p.wantExit(t, 0)
}
