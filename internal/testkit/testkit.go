// Package testkit holds what the tests of several packages share.
package testkit

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/files"
)

// Must is for set-up steps that only a broken machine fails.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Dir is a temporary folder with a path short enough for a socket.
func Dir(t testing.TB) string {
	t.Helper()
	dir := Must(os.MkdirTemp("/tmp", "tb"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return Must(filepath.EvalSymlinks(dir))
}

// Write replaces a file in one step, and returns its path.
func Write(t testing.TB, path, content string) string {
	t.Helper()
	if err := files.Write(path, []byte(content)); err != nil {
		t.Fatal(err)
	}
	return path
}

// Read returns a file's content, or "" if there is none.
func Read(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}

// Eventually polls for a state that offers no event to wait on.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Concurrently runs subtests that mostly wait all at once. t.Parallel would
// allow only one for each core.
func Concurrently[Case any](t *testing.T, cases map[string]Case, run func(*testing.T, Case)) {
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { run(t, c) }) })
	}
	running.Wait()
}

// A Log is a buffer that is safe to read while it is written.
type Log struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buffer.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buffer.String()
}

// Account is the service account of a World.
var Account = devissuer.Account{Name: "tofu", Groups: []string{"writers"}}

// A World is an issuer with the clients kubernetes, argocd and forgejo, and the
// files with which a broker can use it.
type World struct {
	*devissuer.Issuer
	APIToken string
	// Home holds TokenFile, CAFile and Dir, which does not exist yet.
	Home, TokenFile, CAFile, Dir string
}

// NewWorld lasts until the test ends.
func NewWorld(t testing.TB) *World {
	t.Helper()
	w := &World{Issuer: Must(devissuer.Start()), Home: Dir(t)}
	t.Cleanup(w.Close)
	w.APIToken = w.Grant(Account, "kubernetes", "argocd", "forgejo")
	w.TokenFile = Write(t, filepath.Join(w.Home, "api-token"), w.APIToken+"\n")
	w.CAFile = Write(t, filepath.Join(w.Home, "ca.pem"), string(w.CA))
	w.Dir = filepath.Join(w.Home, "run")
	return w
}

// Environ has the settings for one target, kubernetes, followed by the extra
// ones, which are written without their prefix.
func (w *World) Environ(extra ...string) []string {
	environ := append([]string{
		"ISSUER_URL=" + w.URL, "ISSUER_CA_FILE=" + w.CAFile, "SUBJECT_TOKEN_FILE=" + w.TokenFile,
		"DIR=" + w.Dir, "TARGETS=kubernetes",
	}, extra...)
	for i := range environ {
		environ[i] = config.Prefix + environ[i]
	}
	return environ
}

// Config is the checked form of Environ.
func (w *World) Config(extra ...string) *config.Config {
	return Must(Must(config.Read(config.Sources{Environ: w.Environ(extra...)})).Check())
}

// WantIn fails the test unless text holds each of the wanted strings.
func WantIn(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is missing from:\n%s", want, text)
		}
	}
}

// Check fails the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
