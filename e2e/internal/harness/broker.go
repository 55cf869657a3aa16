package harness

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

// A Broker is a running `tokenbroker serve`.
type Broker struct {
	*Process
	Dir string

	serve Command
}

// StartBroker serves the YAML settings, which may be empty, and the variables
// from a new folder. It returns once the broker is ready.
func StartBroker(t testing.TB, settings string, env ...string) *Broker {
	t.Helper()
	b := &Broker{Dir: filepath.Join(TempDir(t), "run")}
	b.serve = b.Command(t, "serve").WithEnv(env...)
	if settings != "" {
		b.serve = b.serve.With("--config", TempFile(t, "tokenbroker.yaml", settings))
	}
	b.start(t)
	return b
}

// Restart kills the broker if it still runs, and starts another on the same folder.
func (b *Broker) Restart(t testing.TB) {
	t.Helper()
	b.Kill()
	b.start(t)
}

func (b *Broker) start(t testing.TB) {
	t.Helper()
	b.Process = b.serve.Start(t)
	b.Await(t, "the broker to be ready", func() error { return b.Client().Ready(context.Background()) })
}

// Command is tokenbroker as the runner has it: it knows the folder and no settings.
func (b *Broker) Command(t testing.TB, args ...string) Command {
	t.Helper()
	return Command{Path: Tokenbroker(t), Args: args, Env: []string{"TOKENBROKER_DIR=" + b.Dir}}
}

// Client calls the broker's socket.
func (b *Broker) Client() client.Client { return client.Client{Dir: b.Dir} }

// Kubeconfig is the path of the generated kubeconfig.
func (b *Broker) Kubeconfig() string { return filepath.Join(b.Dir, "kubeconfig") }

// Token is what `tokenbroker token` prints for a target.
func (b *Broker) Token(t testing.TB, target string) string {
	t.Helper()
	return strings.TrimSpace(b.Command(t, "token", target).Output(t))
}
