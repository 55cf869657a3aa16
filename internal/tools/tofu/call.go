// Package tofu decides what one call of OpenTofu gets. What its root names for itself stays as the root
// says, an empty block gets the target, and no other server ever gets more than a proxy's key.
package tofu

import (
	"slices"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Call is a command of OpenTofu that is about to start, with what its root says.
type Call struct {
	// Environment is what it would get with an empty root.
	Environment variables.Environment
	// ChangedByScript are those of our variables that a script has changed since we set them. They count as part of the root.
	ChangedByScript variables.Environment
	// Problems grows as the targets are checked.
	Problems variables.Problems

	command root.Command
	blocks  []root.Block
	// unread says which limit the root has passed.
	unread error
}

// Read reads the root of a command. For a call that configures no provider, only the state and its key matter.
func Read(command root.Command, environment, kept variables.Environment) *Call {
	types := []string{"kubernetes", "helm", "flux", "kubectl", "s3"}
	for _, name := range providers.Names() {
		for _, block := range providers.Get(name).Blocks {
			types = append(types, block.Type)
		}
	}
	c := &Call{Environment: environment, ChangedByScript: kept, command: command}
	c.blocks, c.unread = root.Read(command, types)
	c.blocks = slices.DeleteFunc(c.blocks, func(b root.Block) bool {
		return !command.ConfiguresProviders() && b.Kind != root.Backend && b.Kind != root.KeyProvider
	})
	return c
}

// Uses reports whether the call may read a target's variables.
func (c *Call) Uses(t client.Target) bool {
	return c.command.ConfiguresProviders() || c.unread != nil || c.StateNeedsToken(t) ||
		slices.ContainsFunc(c.blocks, func(b root.Block) bool { return ruleFor(t, b) != nil || b.Type == t.Provider })
}

// StateNeedsToken reports whether the root's S3 backend reads a target's token file.
func (c *Call) StateNeedsToken(t client.Target) bool {
	return providers.FeedsAWS(t) && slices.ContainsFunc(c.blocks, func(b root.Block) bool {
		return b.Type == "s3" && !b.Has("access_key", "profile")
	})
}

// stop blames a block for a cause.
func (c *Call) stop(t client.Target, b root.Block, cause, cure string) {
	c.Problems.Stop(t.Name, b.String()+" "+cause, cure)
}

func (c *Call) warn(t client.Target, b root.Block, cause, cure string) {
	c.Problems.Warn(t.Name, b.String()+" "+cause, cure)
}

func (c *Call) stopUnread(t client.Target) {
	c.Problems.Stop(t.Name, "cannot tell where the root would take target {target}: "+c.unread.Error(),
		"split or simplify that part of the root, or leave the target out")
}

// warnIfUnverified is for a block that uses our token and does not verify the server. The root has the last word.
func (c *Call) warnIfUnverified(t client.Target, b root.Block) {
	if b.First("insecure", "skip_tls_verify") == "true" && t.Upstream == "" {
		c.warn(t, b, "turns off the TLS check, so the token of target {target} goes to a server that is not verified",
			"remove insecure or skip_tls_verify; for a private CA, set ca_file on the target")
	}
}

// stopElsewhere is for a block that names another server and takes its login from us.
func (c *Call) stopElsewhere(t client.Target, b root.Block, address, login string) {
	c.stop(t, b, "sets "+address+" to another server and has no login of its own, "+
		"so that server would get the token of target {target}",
		"remove "+address+" to use the target, or give the block its own "+login)
}
