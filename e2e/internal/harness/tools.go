package harness

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// ToolsDir is where e2e/install-tools puts the pinned programs.
func ToolsDir() string {
	if dir := os.Getenv("E2E_TOOLS"); dir != "" {
		return dir
	}
	return filepath.Join(os.Getenv("HOME"), ".cache", "tokenbroker", "tools")
}

// RepoPath is a path below the checkout's top folder.
func RepoPath(parts ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..", filepath.Join(parts...))
}

// Tool returns the path of a pinned program, or else of the one on PATH.
func Tool(t testing.TB, name string) string {
	t.Helper()
	if path, err := exec.LookPath(filepath.Join(ToolsDir(), "bin", name)); err == nil {
		return path
	}
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%s is neither in %s nor on PATH: run e2e/install-tools", name, ToolsDir())
	}
	return path
}

// SharedTool is Tool at a path that any uid may run, alone in its folder so
// that the folder can go on PATH.
func SharedTool(t testing.TB, name string) string {
	t.Helper()
	path := sharedPath(t, name, name)
	testkit.Check(t, linkOrCopy(Tool(t, name), path))
	return path
}

// OptionalTool returns the program that a variable names, and skips the test
// if it is unset. It is for programs that install-tools cannot install.
func OptionalTool(t testing.TB, variable string) string {
	t.Helper()
	path := os.Getenv(variable)
	if path == "" {
		t.Skipf("%s does not name a program", variable)
	}
	return path
}

// Tokenbroker returns the static binary, built once, which any uid may run.
func Tokenbroker(t testing.TB) string {
	t.Helper()
	return Build(t, "cmd/tokenbroker")
}

var building sync.Mutex

// Build builds a program of this checkout as a release is built, once.
func Build(t testing.TB, folder string) string {
	t.Helper()
	path := sharedPath(t, filepath.Base(folder), filepath.Base(folder))
	building.Lock()
	defer building.Unlock()
	if _, err := os.Stat(path); err == nil {
		return path
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", path)
	cmd.Dir, cmd.Env = RepoPath(folder), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", folder, err, output)
	}
	return path
}

// SharedDir holds what SharedTool, Build and TofuConfig point to.
func SharedDir() string { return sharedDir }

func sharedPath(t testing.TB, folder, name string) string {
	t.Helper()
	if sharedDir == "" {
		t.Fatal("this package's TestMain must call harness.Main")
	}
	return filepath.Join(sharedDir, folder, name)
}
