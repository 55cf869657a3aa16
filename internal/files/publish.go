package files

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// WritePublic writes the file with a name in the folder, for the socket's group too, and returns its path.
func (o *Owner) WritePublic(name, content string) string {
	path := o.Join(name)
	o.keep(path, func() error { return o.write(path, content, o.gid) })
	return path
}

// WriteSecret writes a file for this user alone, or removes it if the secret is empty.
func (o *Owner) WriteSecret(path, secret string) {
	o.keep(path, func() error {
		err := o.write(path, secret, -1)
		// After a failed write no file is better than the old one, which nothing would remove when its secret died.
		if err != nil {
			_ = o.write(path, "", -1)
		}
		return err
	})
}

// RemoveTokensExcept removes the token files, but for those of the targets that are kept.
func (o *Owner) RemoveTokensExcept(isKept func(target string) bool) {
	entries, _ := os.ReadDir(o.Join("tokens"))
	for _, entry := range entries {
		if !isKept(entry.Name()) {
			o.WriteSecret(o.Token(entry.Name()), "")
		}
	}
}

// write removes the file if content is empty. Either way it checks the file's folder first,
// since a link in that place would lead to files that are not the broker's.
func (o *Owner) write(path, content string, gid int) error {
	if folder := filepath.Dir(path); folder != string(o.Dir) {
		if err := makeDir(folder, gid); err != nil {
			return err
		}
	}
	if content == "" {
		return os.RemoveAll(path)
	}
	// On a full volume, a restart must not fail over a file that is already right.
	if string(ReadPrivate(path)) == content {
		return setAccess(path, 0o600, gid)
	}
	return replace(path, ownersTemp, strings.NewReader(content), 0o600, gid)
}

// keep runs write, which replaces any earlier one for path.
func (o *Owner) keep(path string, write func() error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writes[path] = write
	o.try(path)
}

// try needs o.mu.
func (o *Owner) try(path string) {
	err := errors.New("the folder or its lock has been removed")
	if o.holds() {
		err = o.writes[path]()
	}
	if err != nil && o.failures[path] == nil {
		o.log.Error("cannot write a file; retrying", "path", path, "cause", err.Error(),
			"hint", Cure(err, "let the broker's user write to dir, make room there, or raise the volume's sizeLimit"))
	}
	o.failures[path] = err
}

// Retry repeats the writes that have failed, and returns the error of one that fails again.
func (o *Owner) Retry() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for path, failure := range o.failures {
		if failure != nil {
			o.try(path)
			err = cmp.Or(err, o.failures[path])
		}
	}
	return err
}
