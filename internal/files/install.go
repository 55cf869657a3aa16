package files

import (
	"os"
	"path/filepath"
)

// Install copies the program at source to Binary, and links the wrapper's names to it.
// Anyone may run it: PATH would pass over it for a runner of another uid, which
// would then never hear that it may not use the broker.
func (o *Owner) Install(source string) {
	o.keep(o.Binary(), func() error { return o.install(source) })
}

func (o *Owner) install(source string) error {
	binary, folder := o.Binary(), o.Join("bin")
	if err := makeDir(folder, -1); err != nil {
		return err
	}
	if err := os.Chmod(folder, 0o755); err != nil {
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
	installed, err := os.Lstat(binary)
	builtAt := original.ModTime()
	if err != nil || !IsOwn(installed) || installed.Size() != original.Size() || !installed.ModTime().Equal(builtAt) {
		if err := replace(binary, ownersTemp, program, 0o755, -1); err != nil {
			return err
		}
		_ = os.Chtimes(binary, builtAt, builtAt) // If it fails, the next start only copies again.
	}
	for _, name := range WrapperNames {
		// A good link is left in place: a runner that found none would start the real tofu bare.
		if link := filepath.Join(folder, name); !Same(link, binary) {
			_ = os.Remove(link)
			if err := os.Symlink(filepath.Base(binary), link); err != nil {
				return err
			}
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
