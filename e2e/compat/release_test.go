// Package compat_test runs today's binary beside the released one, as an upgrade does.
package compat_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const releasedCommit = "ebf6857"

func TestMain(m *testing.M) { harness.Main(m) }

// releasedBinary is what RELEASED_BINARY names, or else a build from the checkout's history.
func releasedBinary(t *testing.T) string {
	t.Helper()
	if path := os.Getenv("RELEASED_BINARY"); path != "" {
		return path
	}
	source := harness.TempDir(t)
	archive, binary := filepath.Join(source, "source.tar"), filepath.Join(source, "tokenbroker")
	if output, err := exec.Command("git", "-C", harness.RepoPath(), "archive", "--output", archive, releasedCommit).CombinedOutput(); err != nil {
		t.Skipf("this copy of the project lacks commit %s, and RELEASED_BINARY names no binary: %s", releasedCommit, output)
	}
	harness.Command{Path: "tar", Args: []string{"-xf", archive}, Dir: source}.Output(t)
	build := exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", binary, "./cmd/tokenbroker")
	build.Dir, build.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building commit %s: %v\n%s", releasedCommit, err, output)
	}
	return binary
}

// An installation is a binary at a path that an upgrade keeps, with its folder and settings.
type installation struct{ binary, dir, settings string }

func install(t *testing.T, binary, settings string) installation {
	t.Helper()
	home := harness.TempDir(t)
	i := installation{filepath.Join(home, "tokenbroker"), filepath.Join(home, "run"), harness.WriteFile(t, home, "tokenbroker.yaml", settings)}
	i.replaceBinary(t, binary)
	return i
}

// replaceBinary renames, as a package manager does, so that a running broker is undisturbed.
func (i installation) replaceBinary(t *testing.T, binary string) {
	t.Helper()
	harness.Command{Path: "cp", Args: []string{binary, i.binary + ".new"}}.Output(t)
	testkit.Check(t, os.Rename(i.binary+".new", i.binary))
}

// withoutSettings is a binary that knows the folder alone.
func (i installation) withoutSettings(binary string) harness.Command {
	return harness.Command{Path: binary, Env: []string{"TOKENBROKER_DIR=" + i.dir}}
}

func (i installation) withSettings(binary string) harness.Command {
	return i.withoutSettings(binary).WithEnv("TOKENBROKER_CONFIG=" + i.settings)
}

func (i installation) serve(t *testing.T) *harness.Process {
	t.Helper()
	broker := i.withSettings(i.binary).With("serve").Start(t)
	broker.Await(t, "the broker to be ready", func() error { return client.Client{Dir: i.dir}.Ready(context.Background()) })
	return broker
}
