package state

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
)

// A Folder is a Store in a folder, which replicas on one machine may share.
type Folder string

// Load implements Store. The version is the document itself.
func (f Folder) Load(context.Context) ([]byte, string, error) {
	document, err := files.ReadLimited(f.path(stateFile), 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		// A missing file is a new state, but a missing folder is a volume that has gone away.
		_, err = os.Stat(string(f))
	}
	return document, string(document), unusableFolder(err)
}

// Save implements Store.
func (f Folder) Save(ctx context.Context, document, authorities []byte, version string) error {
	unlock, err := files.Lock(ctx, f.path("lock"))
	if err != nil {
		return unusableFolder(err)
	}
	defer unlock()
	if _, current, err := f.Load(ctx); err != nil {
		return err
	} else if current != version {
		return ErrConflict
	}
	// The certificates go first, so that callers can trust an authority before it is used.
	// A hub with no authority leaves the file alone, since it may be the operator's.
	if len(authorities) > 0 {
		err = f.write(caFile, authorities)
	}
	if err == nil {
		err = f.write(stateFile, document)
	}
	return unusableFolder(err)
}

// write replaces a file, and returns once that is on the disk. The keeper's old token is destroyed
// afterwards, so a power cut must not bring it back.
func (f Folder) write(name string, content []byte) error {
	draft := f.path(name + ".new")
	if err := cmp.Or(os.WriteFile(draft, content, 0o600), flush(draft)); err != nil {
		return err
	}
	return cmp.Or(os.Rename(draft, f.path(name)), flush(string(f)))
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (f Folder) path(name string) string { return filepath.Join(string(f), name) }

func unusableFolder(err error) error {
	if err == nil {
		return nil
	}
	return fault.New(fault.IssuerUnavailable, "cannot use the hub's state: "+err.Error(),
		"check that hub.state.dir exists, has room, and belongs to the hub's user")
}
