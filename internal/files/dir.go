package files

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// WrapperNames are the names under which the binary stands in for OpenTofu.
var WrapperNames = []string{"terraform", "tofu"}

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

// Proxy is the path of something that a target's proxy keeps across restarts.
func (d Dir) Proxy(target, extension string) string { return d.join("proxy", target+extension) }

// Binary is the path of the installed tokenbroker.
func (d Dir) Binary() string { return d.join("bin", "tokenbroker") }

// Cache is the folder of commands that run without a broker.
func (d Dir) Cache() string { return d.join("cache") }

// Store keeps content in the cache under a name made from its digest, so that
// two sets of settings never overwrite each other's file.
func (d Dir) Store(kind string, content []byte) (path string, err error) {
	digest := sha256.Sum256(content)
	// A runner's mount of the folder is read-only.
	for _, folder := range []string{d.Cache(), filepath.Join(os.TempDir(), "tokenbroker-cache-"+strconv.Itoa(os.Geteuid()))} {
		path = filepath.Join(folder, kind+"-"+hex.EncodeToString(digest[:12]))
		if err = MakePrivateDir(folder); err == nil {
			if err = Write(path, content); err == nil {
				return path, nil
			}
		}
	}
	return "", fmt.Errorf("neither dir nor TMPDIR can be written to: %w", err)
}

// An Owner is the one broker that may write to a Dir.
type Owner struct {
	Dir
	gid    int
	unlock func()
}

// Own locks the folder, creating it if need be, and clears what an earlier
// broker left. Unless gid is -1, that group may read the files without secrets.
// The error is ErrLocked if another broker runs there.
func Own(d Dir, gid int) (*Owner, error) {
	// An existing folder is left as it is: a pod's volume belongs to root.
	if _, err := os.Stat(string(d)); errors.Is(err, fs.ErrNotExist) {
		if err := makeDir(string(d), gid); err != nil {
			return nil, err
		}
	}
	if err := d.refuseForeignFiles(); err != nil {
		return nil, err
	}
	unlock, err := TryLock(d.Lock())
	if err != nil {
		return nil, err
	}
	o := &Owner{Dir: d, gid: gid, unlock: unlock}
	if err := o.clear(); err != nil {
		unlock()
		return nil, err
	}
	return o, nil
}

// refuseForeignFiles keeps a first broker from replacing, say, the real tofu in ~/.local/bin.
func (d Dir) refuseForeignFiles() error {
	for _, name := range []string{"kubeconfig", "tokens", "ca", "proxy", "bin"} {
		if _, err := os.Lstat(d.join(name)); err != nil {
			continue
		}
		if _, err := os.Lstat(d.Lock()); err != nil {
			return fmt.Errorf("%s exists, and no broker made it", d.join(name))
		}
	}
	return nil
}

// RemoveAbandoned removes this user's folders that match pattern and whose broker was killed.
func RemoveAbandoned(pattern string) {
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		// A broker has its socket only while it holds the lock.
		folder, err := os.Lstat(path)
		if _, missing := os.Lstat(Dir(path).Socket()); err != nil || missing != nil || !folder.IsDir() || !isOwn(folder) {
			continue
		}
		if unlock, err := TryLock(Dir(path).Lock()); err == nil {
			_ = os.RemoveAll(path)
			unlock()
		}
	}
}

// RemoveTokensExcept removes what a killed broker left for targets that are gone.
func (o *Owner) RemoveTokensExcept(targets []string) {
	entries, _ := os.ReadDir(o.join("tokens"))
	for _, entry := range entries {
		if !slices.Contains(targets, entry.Name()) {
			_ = os.Remove(o.Token(entry.Name()))
		}
	}
}

// clear removes only what a broker wrote, in case dir names a folder with other uses.
func (o *Owner) clear() error {
	if err := os.Remove(o.Socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, folder := range []string{".", "tokens", "ca", "proxy", "bin"} {
		entries, _ := os.ReadDir(o.join(folder))
		for _, entry := range entries {
			if leftover, _ := filepath.Match(tempPrefix+"[0-9]*", entry.Name()); leftover {
				_ = os.Remove(o.join(folder, entry.Name()))
			}
		}
	}
	return nil
}

// Release removes the socket and frees the folder. The kubeconfig, the binary
// and the proxies' keys stay for clients that outlive a restart.
func (o *Owner) Release() {
	_ = o.clear()
	o.unlock()
}

// WriteSecret writes a file for this user alone.
func (o *Owner) WriteSecret(path string, content []byte) error { return o.write(path, content, -1) }

// WritePublic writes a file that the socket's group may also read.
func (o *Owner) WritePublic(path string, content []byte) error { return o.write(path, content, o.gid) }

func (o *Owner) write(path string, content []byte, gid int) error {
	if folder := filepath.Dir(path); folder != string(o.Dir) {
		if err := makeDir(folder, gid); err != nil {
			return err
		}
	}
	// On a full volume, a restart must not fail over a file that is already right.
	if bytes.Equal(ReadPrivate(path), content) {
		return setAccess(path, 0o600, gid)
	}
	return write(path, bytes.NewReader(content), 0o600, gid)
}
