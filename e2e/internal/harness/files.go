package harness

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// TempDir returns a folder that, unlike t.TempDir, other uids may read and
// whose path is short enough to hold a socket.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := newOpenDir()
	testkit.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func newOpenDir() (string, error) {
	dir, err := os.MkdirTemp("", "e2e")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// WriteFile writes a file that any uid may read, and returns its path.
func WriteFile(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	testkit.Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	testkit.Check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// TempFile is WriteFile in a folder of its own.
func TempFile(t testing.TB, name, content string) string {
	t.Helper()
	return WriteFile(t, TempDir(t), name, content)
}

// ReadFile returns a file's content.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	testkit.Check(t, err)
	return string(content)
}

// linkOrCopy puts a program at a second path. It prefers a hard link because
// the programs run to hundreds of megabytes.
func linkOrCopy(from, to string) error {
	from, err := filepath.EvalSymlinks(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	if err := os.Link(from, to); err == nil || os.IsExist(err) {
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	defer target.Close()
	_, err = io.Copy(target, source)
	return err
}
