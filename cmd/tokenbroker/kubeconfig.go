package main

import (
	"cmp"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/tools"
	"github.com/tokenbroker/tokenbroker/providers"
)

func newKubeconfigCommand(g *connect.Flags) *cobra.Command {
	return &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print a kubeconfig with a context for each Kubernetes target, and no secret",
		Example: "  tokenbroker --config tokenbroker.yaml kubeconfig > ~/.kube/tokenbroker",
		Args:    noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := g.Connect(cmd.Context(), "")
			if err != nil {
				return err
			}
			targets, err := c.Targets(cmd.Context())
			if err != nil {
				return err
			}
			for _, target := range targets {
				if target.URL == "" && providers.Infer(target.Provider).HasContext(target.Upstream) {
					return fault.NeedsProxy(target.Name)
				}
			}
			if !slices.ContainsFunc(targets, tools.HasContext) {
				warn("no target has provider kubernetes and a url, so this kubeconfig leads nowhere")
			}
			kubeconfig, err := tools.Kubeconfig(targets, c.Plugin(), os.ReadFile)
			return cmp.Or(err, result(kubeconfig))
		},
	}
}
