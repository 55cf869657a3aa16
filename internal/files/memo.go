package files

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A Memo is a value that one command leaves for the next, in a private file. The file has a digest of
// Key and the value, a line break, and the value in JSON. So damage and another Key both read as no value.
type Memo[T any] struct {
	// Path is empty for a Memo that is never stored.
	Path, Key string
}

func (m Memo[T]) seal(content []byte) []byte {
	return fmt.Appendf(nil, "%s\n%s", text.Digest(m.Key+string(content)), content)
}

func (m Memo[T]) hasFolder() bool { return m.Path != "" && MakePrivateDir(filepath.Dir(m.Path)) == nil }

// Load returns the value, and whether there is one.
func (m Memo[T]) Load() (value T, ok bool) {
	file := ReadPrivate(m.Path)
	_, content, _ := bytes.Cut(file, []byte("\n"))
	ok = bytes.Equal(file, m.seal(content)) && json.Unmarshal(content, &value) == nil
	return value, ok
}

// Save stores the value if it can. Without it, the next command only does the work again.
func (m Memo[T]) Save(value T) {
	content, err := json.Marshal(value)
	if err == nil && m.hasFolder() {
		_ = Write(m.Path, m.seal(content))
	}
}

// SavedWithin reports whether the file is younger than age.
func (m Memo[T]) SavedWithin(age time.Duration) bool {
	info, err := os.Stat(m.Path)
	return err == nil && time.Since(info.ModTime()).Abs() < age
}

// Lock takes the lock beside the file, as the function Lock does.
func (m Memo[T]) Lock(ctx context.Context) (unlock func(), err error) {
	if !m.hasFolder() {
		return func() {}, fs.ErrNotExist
	}
	return Lock(ctx, m.Path+".lock")
}
