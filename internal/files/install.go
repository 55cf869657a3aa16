package files

import (
	"cmp"
	"os"
	"path/filepath"
)

// Install copies the program at source to Binary, and links the wrapper's names to it.
// Anyone may run it: PATH would pass over it for a runner of another uid, which
// would then never hear that it may not use the broker.
func (o *Owner) Install(source string) error {
	folder := filepath.Dir(o.Binary())
	if !o.Holds() {
		return errLost
	}
	if err := cmp.Or(makeDir(folder, -1), os.Chmod(folder, 0o755)); err != nil {
		return err
	}
	program, err := os.Open(source)
	if err != nil {
		return err
	}
	defer program.Close()
	original, err := program.Stat()
	if err != nil {
		return err
	}
	// A restart finds its own copy, and need not hold two in an in-memory volume.
	installed, err := os.Lstat(o.Binary())
	if err != nil || !isOwn(installed) || installed.Size() != original.Size() ||
		!installed.ModTime().Equal(original.ModTime()) {
		if err := write(o.Binary(), program, 0o755, -1); err != nil {
			return err
		}
		if err := os.Chtimes(o.Binary(), original.ModTime(), original.ModTime()); err != nil {
			return err
		}
	}
	// Each link appears in one step: a runner that found none would start the real tofu bare.
	for _, name := range WrapperNames {
		temp := filepath.Join(folder, tempPrefix+"0"+name)
		_ = os.Remove(temp) // An attempt that failed may have left it.
		if err := os.Symlink(filepath.Base(o.Binary()), temp); err != nil {
			return err
		}
		if err := os.Rename(temp, filepath.Join(folder, name)); err != nil {
			return err
		}
	}
	return nil
}

// Same reports whether two paths lead to one file.
func Same(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
