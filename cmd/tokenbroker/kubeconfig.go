package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

func newKubeconfigCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "kubeconfig [TARGET...]",
		Short: "Print a kubeconfig with a context for each Kubernetes target, and no secret",
		Example: `  tokenbroker --config tokenbroker.yaml kubeconfig > ~/.kube/tokenbroker
  tokenbroker kubeconfig production --command /run/tokenbroker/bin/tokenbroker`,
		ValidArgsFunction: completeTargets(g),
	}
	command := cmd.Flags().String("command", "", "the `path` of tokenbroker where the kubeconfig will be used")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		c, err := g.Connect(cmd.Context(), "")
		if err != nil {
			return err
		}
		all, err := c.Targets(cmd.Context())
		if err != nil {
			return err
		}
		targets, err := chooseClusters(all, names)
		if err != nil {
			return err
		}
		plugin, readCA := c.Plugin(), os.ReadFile
		if c.Config != nil {
			plugin = kubeconfig.SavedPlugin(plugin.Command, c.Config, variables.Parse(os.Environ()), c.Secrets())
		}
		// With --command it is for another place, which has neither these variables nor these CA files.
		if plugin.Command = kubeconfig.LastingPath(os.Args[0], plugin.Command); *command != "" {
			plugin.Command, plugin.Variables = *command, nil
		} else if c.Config != nil {
			readCA = kubeconfig.ReferToCAFiles(targets, c.Config)
		}
		content, err := kubeconfig.Build(targets, plugin, readCA)
		return cmp.Or(err, result(content))
	}
	return cmd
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
