// Package tofu decides what one call of OpenTofu gets. What its root names for itself stays as the root
// says, an empty block gets the target, and no other server ever gets more than a proxy's key.
package tofu

import (
	"fmt"
	"slices"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/tools/tofu/root"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Call is a command of OpenTofu that is about to start, with the record of its variables.
type Call struct {
	Record
	// Problems grows as the targets are checked.
	Problems variables.Problems

	environment variables.Environment
	blocks      []root.Block
	// target is the one that is being checked.
	target client.Target
}

// Fit changes the environment, which is that of an empty root, to what the root of a command line needs.
// fetch gives the key of a target that has a Proxy, and otherwise its token.
func (c *Call) Fit(words []string, environment variables.Environment, fetch func(client.Target) string) {
	command := root.ParseCommand(words, environment)
	if !command.UsesState() {
		return
	}
	types := []string{"kubernetes", "helm", "flux", "kubectl", "s3"}
	for _, name := range providers.Names() {
		for _, rule := range providers.Get(name).Blocks {
			types = append(types, rule.Type)
		}
	}
	blocks, unread := root.Read(command, types)
	// For a call that configures no provider, only the state and its key matter.
	usesAll := command.ConfiguresProviders()
	blocks = slices.DeleteFunc(blocks, func(b root.Block) bool {
		return !usesAll && b.Kind != root.Backend && b.Kind != root.KeyProvider
	})
	c.environment, c.blocks = environment, blocks
	c.checkClusters()
	for _, t := range c.Chosen {
		c.target = t
		provider := providers.Get(t.Provider)
		// A key is harmless wherever the root takes it.
		if unread != nil && (provider.HasContext(t.URL) || provider.Blocks != nil && t.Proxy == "") {
			c.Problems.Stop(t.Name, "cannot tell where the root would take target {target}: "+unread.Error(),
				"split or simplify that part of the root, or leave the target out")
		}
		keepsState := slices.ContainsFunc(blocks, func(b root.Block) bool {
			return b.Type == "s3" && providers.FeedsAWS(t) && !b.Has("access_key", "profile")
		})
		if keepsState {
			fetch(t) // The backend would not say why the token's file is missing.
		}
		hasBlock := slices.ContainsFunc(blocks, func(b root.Block) bool {
			return c.ruleFor(b) != nil || b.Type == t.Provider
		})
		if usesAll || keepsState || hasBlock || unread != nil {
			c.fitService(fetch)
		}
	}
}

func describe(b root.Block) string { return fmt.Sprintf("%s %q at %s ", b.Kind, b.Type, b.Place) }

// stop blames a block for a cause.
func (c *Call) stop(b root.Block, cause, cure string) {
	c.Problems.Stop(c.target.Name, describe(b)+cause, cure)
}

func (c *Call) warn(b root.Block, cause, cure string) {
	c.Problems.Warn(c.target.Name, describe(b)+cause, cure)
}

// warnIfUnverified is for a block that uses our token and does not verify the server. The root has the last word.
func (c *Call) warnIfUnverified(b root.Block) {
	if b.First("insecure", "skip_tls_verify") == "true" && c.target.Upstream == "" {
		c.warn(b, "turns off the TLS check, so the token of target {target} goes to a server that is not verified",
			"remove insecure or skip_tls_verify; for a private CA, set ca_file on the target")
	}
}

// stopElsewhere is for a block that names another server and takes its login from us.
func (c *Call) stopElsewhere(b root.Block, address, login string) {
	c.stop(b, "sets "+address+" to another server and has no login of its own, "+
		"so that server would get the token of target {target}",
		"remove "+address+" to use the target, or give the block its own "+login)
}
