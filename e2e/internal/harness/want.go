package harness

import (
	"archive/zip"
	"bytes"
	"io/fs"
	"os"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// WantIn fails the test unless text holds each of the wanted strings.
func WantIn(t testing.TB, text string, wanted ...string) {
	t.Helper()
	testkit.WantIn(t, text, wanted...)
}

// WantExit fails the test unless the program exited with code and said each of the wanted strings.
func (r Result) WantExit(t testing.TB, code int, wanted ...string) {
	t.Helper()
	if r.ExitCode != code {
		t.Fatalf("exit code %d, want %d:\n%s%s", r.ExitCode, code, r.Stdout, r.Stderr)
	}
	WantIn(t, r.Stdout+r.Stderr, wanted...)
}

// WantNowhere fails the test if a secret is in a file under root. It looks inside
// zip archives, which is what saved plans are.
func WantNowhere(t testing.TB, root string, secrets ...string) {
	t.Helper()
	wantNowhere(t, root, os.DirFS(root), secrets)
}

func wantNowhere(t testing.TB, root string, tree fs.FS, secrets []string) {
	t.Helper()
	searched := 0
	testkit.Check(t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := fs.ReadFile(tree, path)
		searched++
		for _, secret := range secrets {
			if bytes.Contains(content, []byte(secret)) {
				t.Errorf("%s/%s holds a secret", root, path)
			}
		}
		if archive, err := zip.NewReader(bytes.NewReader(content), int64(len(content))); err == nil {
			wantNowhere(t, root+"/"+path, archive, secrets)
		}
		return err
	}))
	if searched == 0 {
		t.Errorf("%s has no file to search", root)
	}
}
