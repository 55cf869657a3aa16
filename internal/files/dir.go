package files

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
)

// WrapperNames are the names under which the binary stands in for OpenTofu.
var WrapperNames = []string{"terraform", "tofu"}

// subfolders are those of Dir that a broker writes to.
var subfolders = []string{"tokens", "ca", "proxy", "proxy-ca", "bin"}

// Dir is the broker's folder.
type Dir string

func (d Dir) join(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

// Socket is the path of the socket.
func (d Dir) Socket() string { return d.join("broker.sock") }

// Lock is the path of the file that a running broker holds locked.
func (d Dir) Lock() string { return d.join("broker.lock") }

// Kubeconfig is the path of the kubeconfig.
func (d Dir) Kubeconfig() string { return d.join("kubeconfig") }

// Token is the path of a target's token.
func (d Dir) Token(target string) string { return d.join("tokens", target) }

// CA is the path of the roots that tools need for a target.
func (d Dir) CA(target string) string { return d.join("ca", target+".pem") }

// ProxyCA is the path of a proxy's certificate. Tools may trust its whole folder.
func (d Dir) ProxyCA(target string) string { return d.join("proxy-ca", target+".pem") }

// GitCA is the path of the certificate that a proxy shows to git.
func (d Dir) GitCA(target string) string { return d.join("ca", target+".git") }

// Proxy is the path of something that a target's proxy keeps across restarts.
func (d Dir) Proxy(target, extension string) string { return d.join("proxy", target+extension) }

// Binary is the path of the installed tokenbroker.
func (d Dir) Binary() string { return d.join("bin", "tokenbroker") }

// StayUpMark is the path of a file that tells the wrapper that its broker was started with --stay-up.
func (d Dir) StayUpMark() string { return d.join("bin", ".stay-up") }

// Cache is the folder of commands that run without a broker.
func (d Dir) Cache() string { return d.join("cache") }

// Store keeps content in the cache under a name made from its digest, so that
// two sets of settings never overwrite each other's file.
func (d Dir) Store(kind string, content []byte) (path string, err error) {
	digest := sha256.Sum256(content)
	// A runner's mount of the folder is read-only.
	fallback := filepath.Join(os.TempDir(), "tokenbroker-cache-"+strconv.Itoa(os.Geteuid()))
	for _, folder := range []string{d.Cache(), fallback} {
		path = filepath.Join(folder, kind+"-"+hex.EncodeToString(digest[:12]))
		if err = MakePrivateDir(folder); err == nil {
			if err = Write(path, content); err == nil {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("neither dir nor TMPDIR can be written to: %w", err)
}
