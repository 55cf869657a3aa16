package main

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func socketToken(t *testing.T, w *testkit.World) program {
	return command(t, nil, "token", "kubernetes", "--dir", w.Dir)
}

func TestRemovedFolderIsMadeAgain(t *testing.T) {
	t.Parallel()
	w := testkit.NewWorld(t)
	broker := serve(t, w, "INSTALL=true")
	for _, removed := range []string{"", "broker.sock", "broker.lock"} {
		mended := strings.Count(broker.stderr.String(), "making it again")
		testkit.Check(t, os.RemoveAll(filepath.Join(w.Dir, removed)))
		testkit.Eventually(t, "the folder to be mended", func() bool {
			return strings.Count(broker.stderr.String(), "making it again") > mended && client.Client{Dir: w.Dir}.Ready(t.Context()) == nil
		})
		if token := socketToken(t, w).wantExit(t, 0); token != testkit.Read(w.Dir+"/tokens/kubernetes")+"\n" || testkit.Read(w.Dir+"/kubeconfig") == "" {
			t.Fatalf("without %q, the files did not come back", removed)
		}
		testkit.Must(os.Stat(w.Dir + "/bin/tofu"))
	}
	testkit.Check(t, broker.Process.Kill())
	broker.wantExit(t, -1)
	serve(t, w)
}

func TestFileInThePlaceOfTheSocketIsKept(t *testing.T) {
	t.Parallel()
	w := testkit.NewWorld(t)
	testkit.Check(t, os.Mkdir(w.Dir, 0o700))
	path := testkit.Write(t, w.Dir+"/broker.sock", "mine")
	broker := command(t, w.Environ(), "serve")
	broker.wantExit(t, 2)
	testkit.WantIn(t, broker.stderr.String()+testkit.Read(path), "broker.sock exists, and no broker made it", "mine")
}

func TestSIGHUPDoesNotStopTheBroker(t *testing.T) {
	t.Parallel()
	w := testkit.NewWorld(t)
	broker := serve(t, w)
	testkit.Write(t, w.TokenFile, w.NewAPIToken("tofu", devissuer.APITokenOptions{}))
	testkit.Check(t, broker.Process.Signal(syscall.SIGHUP))
	testkit.Eventually(t, "the new file to be used", func() bool { return w.Exchanges("kubernetes") == 2 })
	socketToken(t, w).wantExit(t, 0)
}

func TestTokensAreServedWhateverBecomesOfTheLog(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(reader, writer *os.File){
		"closed": func(reader, _ *os.File) { _ = reader.Close() },
		"full": func(_, writer *os.File) {
			size := testkit.Must(unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0))
			testkit.Must(writer.Write(make([]byte, size)))
		},
	} {
		w := testkit.NewWorld(t)
		reader, writer, err := os.Pipe()
		testkit.Check(t, err)
		spoil(reader, writer)
		caller := command(t, w.Environ("LOG_LEVEL=debug", "TARGETS=argocd"), "run", "--", "sh", "-c", "tokenbroker token argocd 2>&1")
		caller.Stderr = writer
		if token := caller.wantExit(t, 0); !strings.HasPrefix(token, "eyJ") {
			t.Errorf("%s: got %q", name, token)
		}
		_, _ = reader.Close(), writer.Close()
	}
}

// mounted starts a broker whose folder is a new file system with these options, in a mount namespace of its own.
func mounted(t *testing.T, w *testkit.World, options, script string) program {
	if os.Geteuid() != 0 {
		t.Skip("mounting needs root")
	}
	testkit.Check(t, os.Mkdir(w.Dir, 0o700))
	p := command(t, w.Environ("INSTALL=true"))
	p.Path, p.Args = "/bin/sh", []string{"sh", "-c", `mount -t tmpfs -o "$0" none "$TOKENBROKER_DIR" && ` + script, options}
	p.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
	return p
}

func TestNoexecVolumeIsNamed(t *testing.T) {
	t.Parallel()
	p := mounted(t, testkit.NewWorld(t), "noexec", `{ tokenbroker serve & tokenbroker ready --wait 1m; tokenbroker doctor; code=$?; kill $!; wait; exit $code; }`)
	testkit.WantIn(t, p.wantExit(t, 2), "FAIL  wrapper", "mounted noexec")
	testkit.WantIn(t, p.stderr.String(), `"level":"ERROR"`, "mounted noexec")
}

func TestReadOnlyFolderIsNamed(t *testing.T) {
	t.Parallel()
	p := mounted(t, testkit.NewWorld(t), "ro", "exec tokenbroker serve")
	p.wantExit(t, 2)
	testkit.WantIn(t, p.stderr.String(), "read-only file system", "mount dir read-write")
}

func TestRunnerOfAnotherUserHearsTheCure(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("acting as another user needs root")
	}
	t.Parallel()
	w := testkit.NewWorld(t)
	// As a pod's volume is, and the folders above it.
	testkit.Check(t, errors.Join(os.Chmod(w.Home, 0o755), os.Mkdir(w.Dir, 0o755), os.Symlink("/bin/true", w.Home+"/tofu")))
	serve(t, w, "INSTALL=true")
	runner := command(t, []string{"PATH=" + w.Dir + "/bin:" + w.Home})
	runner.Path, runner.Args, runner.Dir = "/bin/sh", []string{"sh", "-c", "tofu plan"}, "/"
	runner.SysProcAttr.Credential = &syscall.Credential{Uid: 1000, Gid: 1000}
	runner.wantExit(t, 3)
	testkit.WantIn(t, runner.stderr.String(), "permission denied for uid 1000", "the same runAsUser")
}

func TestRunningOutOfDescriptorsIsNamed(t *testing.T) {
	t.Parallel()
	w := testkit.NewWorld(t)
	broker := serve(t, w)
	testkit.Check(t, unix.Prlimit(broker.Process.Pid, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 3, Max: 3}, nil))
	broker.awaitOutput(t, "raise the limit on open files")
}
