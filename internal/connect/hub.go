package connect

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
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
	return files.Dir(dir + "/hub-" + text.Digest(file)[:8])
}

// RunningHub finds the hub that runs here with these settings. It answers only Status and Doctor.
func (f *Flags) RunningHub() (hub client.Client, isRunning bool) {
	hub.Dir = string(f.HubDir())
	return hub, hub.Dir != "" && answers(hub)
}
