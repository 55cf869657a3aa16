// Package files owns the broker's folder: its layout, its lock, and writes that
// leave a file whole or absent.
package files

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// ReadLimited reads a file of at most limit bytes.
func ReadLimited(path string, limit int64) ([]byte, error) {
	// Without O_NONBLOCK, opening a pipe that has no writer would wait for ever.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err == nil && int64(len(content)) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of %d KiB", path, limit>>10)
	}
	return content, err
}

// ReadPrivate returns a small file that this user owns, or nil. In a folder that
// others may write to, any other file could have been planted.
func ReadPrivate(path string) []byte {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || !IsOwn(info) {
		return nil
	}
	content, _ := ReadLimited(path, 1<<20)
	return content
}

// IsOwn reports whether a file belongs to this user.
func IsOwn(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

// Write replaces a file in one step, with mode 0600.
func Write(path string, content []byte) error {
	return replace(path, ".tmp-"+rand.Text(), bytes.NewReader(content), 0o600, -1)
}

// replace writes a file named tempName beside path, and renames it. It does
// not sync, since everything here is made again after a crash.
func replace(path, tempName string, content io.Reader, mode fs.FileMode, gid int) error {
	temp := filepath.Join(filepath.Dir(path), tempName)
	_ = os.Remove(temp) // A writer that was killed may have left it.
	file, err := os.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(temp)
	_, err = io.Copy(file, content)
	if err = cmp.Or(err, file.Close(), setAccess(temp, mode, gid)); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

// setAccess sets the owner's permissions and, unless gid is -1, lets that group
// read and run what the owner may.
func setAccess(path string, mode fs.FileMode, gid int) error {
	if gid >= 0 {
		if err := os.Chown(path, -1, gid); err != nil {
			return err
		}
		mode |= mode & 0o500 >> 3
	}
	return os.Chmod(path, mode)
}

// MakePrivateDir makes sure that path is a folder of this user, closed to others.
func MakePrivateDir(path string) error { return makeDir(path, -1) }

func makeDir(path string, gid int) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() || !IsOwn(info) {
		return fmt.Errorf("%s is not a folder of this user", path)
	}
	return setAccess(path, 0o700, gid)
}

// Cure is what to do about an error that comes from the machine, or else otherwise.
func Cure(err error, otherwise string) string {
	switch {
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return "raise the limit on open files (ulimit -n), or find the client that leaves connections open"
	case errors.Is(err, syscall.EROFS):
		return "mount dir read-write for the broker, or set dir to a folder that is"
	}
	return otherwise
}
