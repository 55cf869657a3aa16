package files

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// WrapperNames are the names under which the binary stands in for OpenTofu.
var WrapperNames = []string{"terraform", "tofu"}

// Dir is the broker's folder.
type Dir string

// Join is the path of something in the folder.
func (d Dir) Join(name string) string { return filepath.Join(string(d), name) }

// Socket is the path of the socket.
func (d Dir) Socket() string { return d.Join("broker.sock") }

// Lock is the path of the file that a running broker holds locked.
func (d Dir) Lock() string { return d.Join("broker.lock") }

// Kubeconfig is the path of the kubeconfig.
func (d Dir) Kubeconfig() string { return d.Join("kubeconfig") }

// Token is the path of a target's token.
func (d Dir) Token(target string) string { return d.Join("tokens/" + target) }

// Binary is the path of the installed tokenbroker.
func (d Dir) Binary() string { return d.Join("bin/tokenbroker") }

// StayUpMark is the path of a file that tells the wrapper that its broker was started with --stay-up.
func (d Dir) StayUpMark() string { return d.Join(".stay-up") }

// Cached is the path of a file that commands keep when they run without a broker.
func (d Dir) Cached(name string) string { return d.Join("cache/" + name) }

// Store keeps content in the cache under a name made from its digest, so that
// two sets of settings never overwrite each other's file.
func (d Dir) Store(kind string, content []byte) (path string, err error) {
	name := kind + "-" + text.Digest(string(content))[:24]
	// A runner's mount of the folder is read-only.
	fallback := fmt.Sprintf("%s/tokenbroker-cache-%d/%s", os.TempDir(), os.Geteuid(), name)
	for _, path = range []string{d.Cached(name), fallback} {
		if err = MakePrivateDir(filepath.Dir(path)); err == nil {
			if err = Write(path, content); err == nil {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("neither dir nor TMPDIR can be written to: %w", err)
}
