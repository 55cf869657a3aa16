package client

import (
	"os"
	"path/filepath"
	"strconv"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
)

const podDir = "/run/tokenbroker"

// DefaultDir is the broker's folder when no setting names one: /run/tokenbroker
// where that exists, else a private folder of this user, which it creates.
func DefaultDir() (string, error) {
	if info, err := os.Stat(podDir); err == nil && info.IsDir() {
		return podDir, nil
	}
	dir := filepath.Join(os.TempDir(), "tokenbroker-"+strconv.Itoa(os.Geteuid()))
	if runtimeDir := os.Getenv("XDG_RUNTIME_DIR"); ownDir(runtimeDir) {
		dir = filepath.Join(runtimeDir, "tokenbroker")
	}
	// In a shared /tmp, someone else may have made the folder first, to pose as the broker.
	_ = os.Mkdir(dir, 0o700)
	if !ownDir(dir) {
		return "", fault.Usage(dir+" cannot be created, or is not a folder that only this user can write to",
			"remove it, or name another folder in TOKENBROKER_DIR")
	}
	return dir, nil
}

func ownDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && files.IsOwn(info) && info.Mode().Perm()&0o022 == 0
}
