// Package connect decides which broker a command talks to: a running one, an
// engine inside the command, or a private sidecar that lasts as long as the command.
package connect

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

// Flags are the options of every command that say where the settings and the broker are.
type Flags struct {
	Config, Dir string
	SocketOnly  bool
}

// Settings reads the settings, and does not check them yet. With an error it
// still returns what could be made out.
func (f *Flags) Settings() (*config.Settings, error) {
	if f.SocketOnly {
		return config.Read(config.Sources{DirFlag: cmp.Or(f.Dir, os.Getenv(config.Prefix+"DIR"))})
	}
	settings, err := config.Read(config.Sources{DirFlag: f.Dir, FileFlag: f.Config, Inherit: true})
	if err != nil || !settings.None() || config.UserFile() == "" {
		return settings, err
	}
	if dir, err := settings.Dir(); err == nil && answers(client.Client{Dir: dir}) {
		return settings, nil
	}
	return config.Read(config.Sources{FileFlag: config.UserFile(), Inherit: true})
}

// Glance asks for the targets of a broker that may not be there, and does not wait long.
func Glance(ctx context.Context, socket client.Client) ([]client.Target, error) {
	ctx, cancel := context.WithTimeout(ctx, budget.Glance)
	defer cancel()
	return socket.Targets(ctx)
}

// answers also takes a broker that is slow, or that cannot serve, for one that runs.
func answers(socket client.Client) bool {
	_, err := Glance(context.Background(), socket)
	return !fault.Is(err, client.NoBroker)
}

// Socket is for commands that mean nothing without a running broker. If the
// settings are wrong, it still points at their folder.
func (f *Flags) Socket() (client.Client, error) {
	settings, readErr := f.Settings()
	dir, err := settings.Dir()
	return client.Client{Dir: dir}, cmp.Or(readErr, err)
}

// A Broker is a running broker's client, or an engine that answers as one would.
type Broker interface {
	kubeconfig.Broker
	Doctor(ctx context.Context, targets ...string) (client.Report, error)
}

// A Connection is where a command gets its tokens.
type Connection struct {
	Broker
	// Dir is the broker's folder.
	Dir string
	// Config is nil for a command that was told only where the broker is.
	Config *config.Config
	// Running is false when no running broker serves Config, so that the command does the work itself.
	Running bool
}

// Connect prefers a running broker, but never one whose settings differ from
// the caller's, because that would hand out another account's token.
func (f *Flags) Connect(ctx context.Context, via string) (Connection, error) {
	settings, err := f.Settings()
	if err != nil {
		return Connection{}, err
	}
	dir, err := settings.Dir()
	socket := client.Client{Dir: dir, Via: via}
	if err != nil || settings.OnlyLocateBroker() {
		return Connection{Broker: socket, Dir: dir, Running: true}, err
	}
	own, err := settings.Check()
	if err != nil {
		// A later step of a CI job has the settings, but not the secret that it gave an earlier step.
		if own = settings.WithoutSecrets(); own == nil {
			return Connection{}, err
		}
	}
	deadline := time.Now().Add(budget.Call)
	if broker := running(ctx, socket, own); broker != nil {
		return Connection{Broker: broker, Dir: dir, Config: own, Running: true}, nil
	}
	if err == nil && own.FromHub {
		own, err = FetchHubTargets(ctx, own)
	}
	if err != nil {
		return Connection{}, err
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	local, err := engine.New(engine.Options{Config: own, Log: log, OnDisk: true})
	return Connection{Broker: inProcess{local, time.Until(deadline)}, Dir: dir, Config: own}, err
}

// running returns the broker at socket if that serves exactly the caller's targets, and otherwise nil.
func running(ctx context.Context, socket client.Client, own *config.Config) Broker {
	served, err := Glance(ctx, socket)
	if err != nil {
		return nil
	}
	own = own.Granted(target.IDs(served))
	names := own.Names()
	// The caller's order decides its current context.
	ordered := slices.SortedFunc(slices.Values(served), func(a, b client.Target) int {
		return slices.Index(names, a.Name) - slices.Index(names, b.Name)
	})
	switch {
	case !slices.EqualFunc(ordered, own.Targets, own.Matches):
		return nil
	case slices.Equal(names, target.IDs(served)):
		return socket
	}
	return reordered{socket, ordered}
}

// A reordered is a running broker that lists the caller's targets in another order.
type reordered struct {
	client.Client
	targets []client.Target
}

func (b reordered) Targets(context.Context) ([]client.Target, error) {
	return slices.Clone(b.targets), nil
}

// Plugin is the command line with which kubectl and git get back to this connection.
func (c Connection) Plugin() kubeconfig.Plugin {
	if c.Running {
		return kubeconfig.SocketPlugin(Executable(), c.Dir)
	}
	flags := []string{"--dir", c.Dir}
	if c.Config.File != "" {
		flags = append(flags, "--config", c.Config.File)
	}
	return kubeconfig.Plugin{Command: Executable(), Flags: flags}
}

// Request asks for the variables of the named targets, or of all.
func (c Connection) Request(targets []string, minTTL time.Duration) tools.Request {
	_, otherOrder := c.Broker.(reordered) // The broker's kubeconfig may then have another current context.
	return tools.Request{
		Broker: c.Broker, Dir: files.Dir(c.Dir), Running: c.Running && !otherOrder, Plugin: c.Plugin(),
		Targets: targets, MinTTL: minTTL, Inherited: variables.Parse(os.Environ()),
	}
}

// Secrets lists the long-lived secrets that this process can read.
func (c Connection) Secrets() []string {
	var credentials []target.Secret
	for name, content := range variables.Parse(os.Environ()) {
		if config.IsSecretVariable(name) {
			credentials = append(credentials, target.Secret{Value: exchange.NewSecret(content)})
		}
	}
	if c.Config != nil {
		credentials = append(credentials, c.Config.Secrets()...)
	}
	return source.Reveal(credentials)
}

// Executable is the path of this program. It is never the wrapper's link, under
// whose name this program acts as OpenTofu.
func Executable() string {
	self, _ := os.Executable() // It fails only without /proc, and then the program is found on PATH.
	if slices.Contains(files.WrapperNames, filepath.Base(self)) {
		self, _ = filepath.EvalSymlinks(self)
	}
	return cmp.Or(self, "tokenbroker")
}
