package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/tools"
)

// wrap is the program under the name of OpenTofu. It uses the broker that
// installed it, unless a variable names another.
func wrap(name string, args []string) error {
	flags := connect.Flags{SocketOnly: true}
	if installed := files.Dir(filepath.Dir(filepath.Dir(connect.Executable()))); os.Getenv(config.Prefix+"DIR") == "" {
		if _, err := os.Stat(installed.Lock()); err == nil {
			flags.Dir = string(installed)
		}
	}
	c, err := flags.Connect(context.Background(), client.ViaEnv)
	if err != nil {
		return err
	}
	return tools.Wrap(context.Background(), toolRequest(c, nil, 0, append([]string{name}, args...)), c.Secrets())
}
