package files_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestInstallWorksAfterAFailure(t *testing.T) {
	owner := testkit.Must(files.Own(files.Dir(testkit.Dir(t)), -1, slog.New(slog.DiscardHandler)))
	defer owner.Release()
	inTheWay := filepath.Join(filepath.Dir(owner.Binary()), "tofu")
	testkit.Check(t, os.MkdirAll(inTheWay+"/child", 0o700))
	owner.Install("/bin/sh")
	if owner.Retry() == nil {
		t.Fatal("a link replaced a folder")
	}
	testkit.Check(t, os.RemoveAll(inTheWay))
	testkit.Check(t, owner.Retry())
	if testkit.Read(inTheWay) != testkit.Read("/bin/sh") {
		t.Fatal("tofu is not the program")
	}
}

func TestAFolderNamedTmpIsNeitherRemovedNorInTheWay(t *testing.T) {
	dir := files.Dir(testkit.Dir(t))
	testkit.Check(t, os.Mkdir(dir.Join(".tmp"), 0o700))
	notes := testkit.Write(t, dir.Join(".tmp/notes"), "mine")
	owner := testkit.Must(files.Own(dir, -1, slog.New(slog.DiscardHandler)))
	defer owner.Release()
	owner.WritePublic("kubeconfig", "content")
	testkit.Check(t, owner.Retry())
	if testkit.Read(notes) != "mine" {
		t.Fatal("the user's file is gone")
	}
}

func TestALinkInPlaceOfAFolderIsNotFollowed(t *testing.T) {
	owner := testkit.Must(files.Own(files.Dir(testkit.Dir(t)), -1, slog.New(slog.DiscardHandler)))
	defer owner.Release()
	private := testkit.Dir(t)
	notes := testkit.Write(t, private+"/notes", "mine")
	testkit.Check(t, os.Chmod(private, 0o700))
	testkit.Check(t, os.Symlink(private, owner.Join("tokens")))
	testkit.Check(t, os.Symlink(private, owner.Join("bin")))

	owner.WriteSecret(owner.Token("notes"), "token")
	owner.RemoveTokensExcept(func(string) bool { return false })
	owner.Install("/bin/sh")
	if content, err := os.ReadFile(notes); string(content) != "mine" {
		t.Errorf("the file behind the link holds %q: %v", content, err)
	}
	if mode := testkit.Must(os.Stat(private)).Mode().Perm(); mode != 0o700 {
		t.Errorf("the folder behind the link has mode %o", mode)
	}
}
