// Package connect decides which broker a command talks to: a running one, an
// engine inside the command, or a private sidecar that lasts as long as the command.
package connect

import (
	"cmp"
	"context"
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
	"github.com/tokenbroker/tokenbroker/internal/tools"
)

// Flags are the options of every command that say where the settings and the broker are.
type Flags struct {
	Config, Dir string
	SocketOnly  bool
	// Warn, if set, hears of what a daemon would log as a warning.
	Warn func(message string)
}

// Settings reads the settings, and does not check them yet.
func (f *Flags) Settings() (*config.Settings, error) {
	if f.SocketOnly {
		return config.Read(config.Sources{DirFlag: cmp.Or(f.Dir, os.Getenv(config.Prefix+"DIR"))})
	}
	return config.Read(config.Sources{DirFlag: f.Dir, FileFlag: f.Config, Inherit: true})
}

// Socket is for commands that mean nothing without a running broker.
func (f *Flags) Socket() (client.Client, error) {
	settings, err := f.Settings()
	if err != nil {
		return client.Client{}, err
	}
	dir, err := settings.Dir()
	return client.Client{Dir: dir}, err
}

// A Broker is a running broker's client, or an engine that answers as one would.
type Broker interface {
	tools.Broker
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
		return Connection{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, budget.Glance)
	defer cancel()
	if served, err := socket.Targets(ctx); err == nil {
		if targets, same := inOwnOrder(served, own); same && slices.Equal(targets, served) {
			return Connection{Broker: socket, Dir: dir, Config: own, Running: true}, nil
		} else if same {
			return Connection{Broker: reordered{socket, targets}, Dir: dir, Config: own, Running: true}, nil
		}
	}
	local, err := engine.OnDisk(own)
	return Connection{Broker: alone{local, f.Warn}, Dir: dir, Config: own}, err
}

// inOwnOrder reports whether a broker serves exactly the caller's targets, and
// returns them in the caller's order, which decides the current context.
func inOwnOrder(served []client.Target, own *config.Config) ([]client.Target, bool) {
	names := own.Names()
	served = slices.SortedFunc(slices.Values(served), func(a, b client.Target) int { return slices.Index(names, a.Name) - slices.Index(names, b.Name) })
	return served, slices.EqualFunc(served, own.Targets, func(s client.Target, t config.Target) bool { return s.Fingerprint == t.Fingerprint() })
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
func (c Connection) Plugin() tools.Plugin {
	if c.Running {
		return tools.SocketPlugin(Executable(), c.Dir)
	}
	flags := []string{"--dir", c.Dir}
	if c.Config.File != "" {
		flags = append(flags, "--config", c.Config.File)
	}
	return tools.Plugin{Command: Executable(), Flags: flags}
}

// Request asks for the variables of the named targets, or of all.
func (c Connection) Request(targets []string, minTTL time.Duration) tools.Request {
	_, otherOrder := c.Broker.(reordered) // The broker's kubeconfig may then have another current context.
	return tools.Request{
		Broker: c.Broker, Dir: files.Dir(c.Dir), Running: c.Running && !otherOrder, Plugin: c.Plugin(),
		Targets: targets, MinTTL: minTTL, Inherited: tools.Parse(os.Environ()),
	}
}

// Secrets lists the long-lived secrets that this process can read.
func (c Connection) Secrets() []string {
	credentials := []config.Credential{{Value: exchange.NewSecret(os.Getenv(config.SubjectTokenVariable))}}
	if c.Config != nil {
		for _, target := range c.Config.Targets {
			credentials = append(credentials, target.Credential, target.ClientSecret)
		}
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

// An alone is an engine inside the command, which answers as a running broker would.
type alone struct {
	*engine.Engine
	warn func(message string)
}

// Targets also stores the CA files where tools can read them.
func (a alone) Targets(context.Context) (targets []client.Target, err error) {
	for _, t := range a.Config.Targets {
		described := t.Describe()
		if roots := t.Route.Roots(); t.ProxyAddr == "" && len(roots) > 0 {
			if described.CAFile, err = files.Dir(a.Config.Dir).Store("ca", roots); err != nil {
				return nil, err
			}
		}
		targets = append(targets, described)
	}
	return targets, nil
}

func (a alone) Token(ctx context.Context, name string, minTTL time.Duration) (client.Token, error) {
	target, err := a.Config.Select([]string{name})
	if err == nil && target[0].ProxyAddr != "" {
		return client.Token{}, fault.NeedsProxy(name)
	}
	token, err := a.Engine.Token(ctx, name, minTTL)
	if err == nil {
		a.warnOfExpiry(target[0])
	}
	return source.Deliver(token), err
}
