package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/kube"
	"github.com/tokenbroker/tokenbroker/internal/standalone"
	"github.com/tokenbroker/tokenbroker/internal/toolenv"
)

func (g *globals) settings() (*config.Settings, error) {
	if g.socketOnly {
		dir := g.dir
		if dir == "" {
			dir = os.Getenv(config.Prefix + "DIR")
		}
		return config.Read(config.Sources{DirFlag: dir})
	}
	return config.Read(config.Sources{DirFlag: g.dir, FileFlag: g.config, Environ: os.Environ()})
}

// socket is for commands that mean nothing without a running broker.
func (g *globals) socket() (client.Client, error) {
	settings, err := g.settings()
	if err != nil {
		return client.Client{}, err
	}
	dir, err := settings.Dir()
	return client.Client{Dir: dir}, err
}

// needsServe mends the hint for those commands, which settings alone do not help.
func needsServe(err error) error {
	if failure, ok := errors.AsType[*client.Error](err); ok && strings.HasSuffix(failure.Message, "none is running") {
		failure.Hint = "start `tokenbroker serve`, or point TOKENBROKER_DIR at its folder; without a broker, use `tokenbroker doctor`"
	}
	return err
}

// A connection is where a command gets its tokens.
type connection struct {
	socket client.Client
	// own is set when the command has settings that no running broker serves.
	own *config.Config
	// shared is set instead when the running broker has the command's settings.
	shared *config.Config
}

// connect prefers a running broker, but never one whose settings differ from
// the caller's: that would hand out another account's token.
func (g *globals) connect(ctx context.Context, via string) (connection, error) {
	settings, err := g.settings()
	if err != nil {
		return connection{}, err
	}
	dir, err := settings.Dir()
	c := connection{socket: client.Client{Dir: dir, Via: via}}
	if err != nil || settings.OnlyLocateBroker() {
		return c, err
	}
	own, err := settings.Check()
	if err != nil {
		return c, err
	}
	ctx, cancel := context.WithTimeout(ctx, 900*time.Millisecond)
	defer cancel()
	if served, err := c.socket.Targets(ctx); err != nil || !servesAll(served, own) {
		c.own = own
	} else {
		c.shared = own
	}
	return c, nil
}

func servesAll(served []client.Target, own *config.Config) bool {
	return slices.EqualFunc(served, own.Targets, func(s client.Target, t config.Target) bool { return s.Fingerprint == t.Fingerprint() })
}

func (c connection) broker() toolenv.Broker {
	if c.own != nil {
		return standalone.New(c.own)
	}
	return c.socket
}

// plugin is the command line with which kubectl and git get back to this connection.
func (c connection) plugin() (kube.Plugin, error) {
	self, err := executable()
	if c.own == nil {
		return kube.SocketPlugin(self, c.socket.Dir), err
	}
	flags := []string{"--dir", c.own.Dir}
	if c.own.File != "" {
		flags = append(flags, "--config", c.own.File)
	}
	return kube.Plugin{Command: self, Flags: flags}, err
}

func (c connection) environmentRequest(targets []string, minTTL time.Duration) (toolenv.Request, error) {
	plugin, err := c.plugin()
	return toolenv.Request{
		Broker: c.broker(), Dir: files.Dir(c.socket.Dir), Running: c.own == nil, Plugin: plugin,
		Targets: targets, MinTTL: minTTL, Inherited: toolenv.Parse(os.Environ()),
	}, err
}

// executable is never the wrapper's link, under whose name this program acts as OpenTofu.
func executable() (string, error) {
	self, err := os.Executable()
	if err != nil || !slices.Contains(files.WrapperNames, filepath.Base(self)) {
		return self, err
	}
	return filepath.EvalSymlinks(self)
}

// completeTargets offers the targets' names to a shell.
func (g *globals) completeTargets(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if c, err := g.connect(cmd.Context(), ""); err == nil {
		targets, _ := c.broker().Targets(cmd.Context())
		for _, target := range targets {
			names = append(names, target.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
