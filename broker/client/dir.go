package client

import (
	"fmt"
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
	if err := os.Mkdir(dir, 0o700); !ownDir(dir) {
		message := dir + " is not a folder that only this user can write to"
		if err != nil && !os.IsExist(err) {
			message = fmt.Sprintf("cannot create the broker's folder: %v", err)
		}
		return "", fault.Usage(message, "remove it, or name another folder in TOKENBROKER_DIR")
	}
	return dir, nil
}

func ownDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir() && files.IsOwn(info) && info.Mode().Perm()&0o022 == 0
}
