package main

import (
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// The child has the broker's uid. Root may read any program, so the test drops it.
func TestOthersOfItsUserCannotReadTheProcess(t *testing.T) {
	t.Parallel()
	p := command(t, nil, "demo", "--", "sh", "-c", `cat /proc/$$/environ > /dev/null && echo own; cat /proc/$PPID/environ /proc/$PPID/mem /proc/$PPID/maps`)
	if p.Dir = "/"; os.Geteuid() == 0 {
		p.SysProcAttr.Credential = &syscall.Credential{Uid: 65532, Gid: 65532}
	}
	if output := p.wantExit(t, 1); output != "own\n" || strings.Count(p.stderr.String(), "Permission denied") != 3 {
		t.Errorf("got %q and %q", output, p.stderr)
	}
}

// A limit of zero on the size of files fails each write, as a full volume does.
func TestFullVolume(t *testing.T) {
	t.Parallel()
	const lifetime = 5 * time.Second
	w := testkit.NewWorld(t)
	w.SetLifetime(lifetime)
	broker := serve(t, w)
	allow := func(size uint64) {
		testkit.Check(t, unix.Prlimit(broker.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: size, Max: unix.RLIM_INFINITY}, nil))
	}
	load := testkit.StartLoad(t, w.Dir, lifetime)
	allow(0)
	broker.awaitOutput(t, "cannot write a file")
	load.AwaitNewToken()
	testkit.Eventually(t, "no stale or partial file to be left", func() bool {
		left, err := os.ReadDir(w.Dir + "/tokens")
		return err == nil && len(left) == 0
	})

	allow(unix.RLIM_INFINITY)
	testkit.Eventually(t, "the file to come back", func() bool {
		_, err := w.Verify("kubernetes", testkit.Read(w.Dir+"/tokens/kubernetes"))
		return err == nil
	})
	load.WantOnly()
}

func TestBrokerOutlastsAShellThatDiesFirst(t *testing.T) {
	t.Parallel()
	for _, s := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		p := runWindDown(t, "sh", "-c", `"$0" "$1"; exit 1`).start(t)
		p.awaitOutput(t, "started")
		testkit.Check(t, p.Process.Signal(s))
		_ = p.Wait()
		testkit.WantIn(t, p.stdout.String(), woundDown)
	}
}
