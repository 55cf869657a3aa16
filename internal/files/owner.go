package files

import (
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
)

// An Owner writes one file at a time, so one temporary name does for all, and a killed broker's is soon replaced.
// The name must be one that nothing else in a user's folder has.
const ownersTemp = ".tokenbroker-tmp"

// An Owner is the one broker that may write to a Dir. It remembers each write, and repeats those
// that fail: a full volume must not stop the socket, nor need a restart once there is room.
type Owner struct {
	Dir
	gid int
	log *slog.Logger

	mu     sync.Mutex
	unlock func()
	// locked is the file that the lock is held on, which someone may have removed since.
	locked fs.FileInfo
	// writes has the latest write for each path, and failures the error of its last try.
	writes   map[string]func() error
	failures map[string]error
}

// Own locks the folder, creating it if need be. Unless gid is -1, that group may read the files without secrets.
func Own(d Dir, gid int, log *slog.Logger) (*Owner, error) {
	if err := d.refuseForeignFiles(); err != nil {
		return nil, err
	}
	o := &Owner{
		Dir: d, gid: gid, log: log, unlock: func() {},
		writes: map[string]func() error{}, failures: map[string]error{},
	}
	return o, o.Claim()
}

// refuseForeignFiles keeps a first broker from replacing, say, the real tofu in ~/.local/bin.
func (d Dir) refuseForeignFiles() error {
	for _, name := range []string{"broker.sock", "kubeconfig", "tokens", "ca", "proxy", "proxy-ca", "bin"} {
		if exists(d.Join(name)) && !exists(d.Lock()) {
			return fmt.Errorf("%s exists, and no broker made it", d.Join(name))
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Claim takes the folder, writes every file again, and makes way for a new socket.
// The error is ErrLocked if another broker runs there.
func (o *Owner) Claim() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	// An existing folder is left as it is: a pod's volume belongs to root.
	if !exists(string(o.Dir)) {
		if err := makeDir(string(o.Dir), o.gid); err != nil {
			return err
		}
	}
	if !o.holds() {
		o.unlock()
		if o.unlock, err = TryLock(o.Lock()); err != nil {
			return err
		}
		o.locked, _ = os.Lstat(o.Lock())
	}
	for path := range o.writes {
		o.try(path)
	}
	_ = os.Remove(o.Socket()) // If it stays, listening fails and says so.
	return nil
}

// holds reports whether the folder is still this Owner's. If not, another broker may have taken it.
func (o *Owner) holds() bool {
	info, err := os.Lstat(o.Lock())
	return err == nil && os.SameFile(info, o.locked)
}

// IsIntact reports whether the lock and the socket are still there. It must not overlap with Claim.
func (o *Owner) IsIntact() bool { return o.holds() && exists(o.Socket()) }

// Release removes the socket and frees the folder. The kubeconfig, the binary
// and the proxies' keys stay for clients that outlive a restart.
func (o *Owner) Release() {
	if o.holds() {
		_ = os.Remove(o.Socket())
	}
	o.unlock()
}

// RemoveAbandoned removes this user's folders that match pattern and whose broker was killed.
func RemoveAbandoned(pattern string) {
	paths, _ := filepath.Glob(pattern)
	for _, path := range paths {
		// A broker has its socket only while it holds the lock.
		folder, err := os.Lstat(path)
		if err != nil || !folder.IsDir() || !IsOwn(folder) || !exists(Dir(path).Socket()) {
			continue
		}
		if unlock, err := TryLock(Dir(path).Lock()); err == nil {
			_ = os.RemoveAll(path)
			unlock()
		}
	}
}
