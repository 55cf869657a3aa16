package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/tools"
)

// wrap is the program under the name of OpenTofu. It uses the broker that
// installed it, unless a variable names another.
func wrap(ctx context.Context, name string, args []string) error {
	var in invocation
	in.SocketOnly = true
	installed := filepath.Dir(filepath.Dir(connect.Executable()))
	if _, err := os.Stat(files.Dir(installed).Lock()); err == nil && os.Getenv("TOKENBROKER_DIR") == "" {
		in.Dir = installed
	}
	c, err := in.Connect(ctx, client.ViaEnv)
	if err != nil {
		return err
	}
	return tools.Wrap(ctx, in.toolRequest(c, nil, append([]string{name}, args...)), c.Secrets())
}
