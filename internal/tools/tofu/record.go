package tofu

import (
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Record says what the variables have been set up for. With it
// the wrapper needs no settings and no long-lived secret.
type Record struct {
	BrokerDir files.Dir
	// Chosen are the targets, each with the provider whose variables it got.
	Chosen []client.Target
	// Kubeconfig is the path of ours. ReplacedOwn means that the user had a KUBE_CONFIG_PATH of their own.
	Kubeconfig  string
	ReplacedOwn bool
}

// Access is how tools that would otherwise get an environment reach a target.
func (rec Record) Access(t client.Target, token string, environment variables.Environment) providers.Access {
	return providers.Access{Target: t, Token: token, KubeconfigFile: rec.Kubeconfig, Environment: environment}
}

// markPrefix, before the name of a variable for an address or a token, names one that holds the digest of our
// value. That tells it from a value that a script has set since, which counts as part of the root.
const markPrefix = "_TOKENBROKER_MARK_"

// Marks returns the variables that mark the targets' addresses and tokens in an environment as ours.
func (rec Record) Marks(environment variables.Environment) variables.Environment {
	marks := variables.Environment{}
	for _, t := range rec.Chosen {
		for _, rule := range providers.Get(t.Provider).Blocks {
			for _, name := range []string{rule.AddressVariable, rule.TokenVariable} {
				marks[markPrefix+name] = digest(environment[name])
			}
		}
	}
	return marks
}

func digest(value string) string { return text.Digest(value)[:16] }

func (c *Call) isChangedByScript(name string) bool {
	mark := c.environment[markPrefix+name]
	return mark != "" && mark != digest(c.environment[name])
}

// set leaves a script's value alone, and removes a variable for the empty one. It renews
// the mark, since a provisioner may call OpenTofu again and must not take our change for a script's.
func (c *Call) set(name, value string) {
	if c.isChangedByScript(name) {
		return
	}
	c.environment[name] = value
	if value == "" {
		delete(c.environment, name)
	}
	if c.environment[markPrefix+name] != "" {
		c.environment[markPrefix+name] = digest(value)
	}
}
