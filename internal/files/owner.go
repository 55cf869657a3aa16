package files

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// An Owner is the one broker that may write to a Dir.
type Owner struct {
	Dir
	gid int

	mu     sync.Mutex
	unlock func()
	// locked is the file that the lock is held on, which someone may have removed since.
	locked fs.FileInfo
}

// Own locks the folder, creating it if need be, and clears what an earlier
// broker left. Unless gid is -1, that group may read the files without secrets.
// The error is ErrLocked if another broker runs there.
func Own(d Dir, gid int) (*Owner, error) {
	if err := d.refuseForeignFiles(); err != nil {
		return nil, err
	}
	o := &Owner{Dir: d, gid: gid, unlock: func() {}}
	err := o.Reclaim()
	if err != nil {
		o.unlock()
	}
	return o, err
}

// Reclaim takes the folder again once it, its lock or its socket has been removed.
func (o *Owner) Reclaim() error {
	// An existing folder is left as it is: a pod's volume belongs to root.
	if _, err := os.Stat(string(o.Dir)); errors.Is(err, fs.ErrNotExist) {
		if err := makeDir(string(o.Dir), o.gid); err != nil {
			return err
		}
	}
	if !o.Holds() {
		unlock, err := TryLock(o.Lock())
		if err != nil {
			return err
		}
		o.mu.Lock()
		o.unlock()
		o.unlock = unlock
		o.locked, _ = os.Lstat(o.Lock())
		o.mu.Unlock()
	}
	return o.clear()
}

// Holds reports whether the folder is still this Owner's. If not, another broker may have taken it.
func (o *Owner) Holds() bool {
	info, err := os.Lstat(o.Lock())
	o.mu.Lock()
	defer o.mu.Unlock()
	return err == nil && os.SameFile(info, o.locked)
}

var errLost = errors.New("the folder or its lock has been removed")

// refuseForeignFiles keeps a first broker from replacing, say, the real tofu in ~/.local/bin.
func (d Dir) refuseForeignFiles() error {
	if info, err := os.Lstat(d.Socket()); err == nil && info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists, and is not a socket", d.Socket())
	}
	for _, name := range append([]string{"kubeconfig"}, subfolders...) {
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

// RemoveTokensExcept removes the token files, but for those of the targets that are kept.
func (o *Owner) RemoveTokensExcept(isKept func(target string) bool) {
	entries, _ := os.ReadDir(o.join("tokens"))
	for _, entry := range entries {
		if !isKept(entry.Name()) && o.Holds() {
			_ = os.Remove(o.Token(entry.Name()))
		}
	}
}

// clear removes only what a broker wrote, in case dir names a folder with other uses.
func (o *Owner) clear() error {
	if err := os.Remove(o.Socket()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, folder := range append([]string{"."}, subfolders...) {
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
	if o.Holds() {
		_ = o.clear()
	}
	o.unlock()
}

// WriteSecret writes a file for this user alone.
func (o *Owner) WriteSecret(path string, content []byte) error { return o.write(path, content, -1) }

// WritePublic writes a file that the socket's group may also read.
func (o *Owner) WritePublic(path string, content []byte) error { return o.write(path, content, o.gid) }

func (o *Owner) write(path string, content []byte, gid int) error {
	if !o.Holds() {
		return errLost
	}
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

// Remove removes a file, if there is one.
func (o *Owner) Remove(path string) error {
	if !o.Holds() {
		return errLost
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
