package connect

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/files"
)

// HubDir is the folder of a hub's socket, or empty if there can be none. Its name follows from the settings file,
// so that no command takes another hub, or a sidecar, for this one.
func (f *Flags) HubDir() files.Dir {
	file, _ := filepath.Abs(cmp.Or(f.Config, os.Getenv(config.Prefix+"CONFIG")))
	if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
		return "" // Reading a pipe here would leave nothing for the command.
	}
	settings, _ := f.Settings() // A hub runs on after a bad edit, and can then say what is wrong.
	dir, err := settings.Dir()
	if err != nil {
		return ""
	}
	digest := sha256.Sum256([]byte(file))
	return files.Dir(fmt.Sprintf("%s/hub-%x", dir, digest[:4]))
}

// RunningHub finds the hub that runs here with these settings. It answers only Status and Doctor.
func (f *Flags) RunningHub() (hub client.Client, isRunning bool) {
	hub.Dir = string(f.HubDir())
	return hub, hub.Dir != "" && answers(hub)
}
