package main

import (
	"cmp"
	"context"
	"os"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

func (in *invocation) kubeconfig(ctx context.Context) error {
	c, err := in.Connect(ctx, "")
	if err != nil {
		return err
	}
	all, err := c.Targets(ctx)
	if err != nil {
		return err
	}
	targets, err := chooseClusters(all, in.args)
	if err != nil {
		return err
	}
	plugin := c.Plugin()
	if c.Config != nil {
		plugin = kubeconfig.SavedPlugin(plugin.Command, c.Config, variables.Parse(os.Environ()), c.Secrets())
	}
	plugin.Command = kubeconfig.LastingPath(os.Args[0], plugin.Command)
	// With --command it is for another place, which has neither these variables nor these CA files.
	if in.pluginPath != "" {
		plugin = kubeconfig.Plugin{Command: in.pluginPath, Flags: plugin.Flags}
	}
	content, err := kubeconfig.Build(targets, plugin, os.ReadFile)
	return cmp.Or(err, result(content))
}

// chooseClusters returns the named targets, or all, if each that should have a context can.
func chooseClusters(all []client.Target, names []string) ([]client.Target, error) {
	targets, err := target.Choose(all, names...)
	if err != nil {
		return nil, err
	}
	for _, target := range targets {
		switch {
		case target.URL == "" && providers.Get(target.Provider).HasContext(target.Upstream):
			return nil, fault.NeedsProxy(target.Name)
		case len(names) > 0 && !providers.Get(target.Provider).HasContext(target.URL):
			return nil, fault.Usage("target "+target.Name+" has no context",
				"give it provider kubernetes and a url, or leave it out")
		}
	}
	if len(kubeconfig.Clusters(targets)) == 0 {
		warn("no target has provider kubernetes and a url, so this kubeconfig leads nowhere")
	}
	return targets, nil
}
