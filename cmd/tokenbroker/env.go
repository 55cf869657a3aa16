package main

import (
	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/server"
	"github.com/tokenbroker/tokenbroker/internal/toolenv"
)

func newEnvCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "env [TARGET...]",
		Short:             "Print the targets' variables, quoted for a shell",
		Example:           `  variables=$(tokenbroker env argocd) && eval "$variables"`,
		ValidArgsFunction: g.completeTargets,
	}
	minTTL := addMinTTLFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, targets []string) error {
		c, err := g.connect(cmd.Context(), server.ViaEnv)
		if err != nil {
			return err
		}
		request, err := c.environmentRequest(targets, *minTTL)
		if err != nil {
			return err
		}
		variables, err := toolenv.Build(cmd.Context(), request)
		if err != nil {
			return err
		}
		return result(variables.Exports())
	}
	return cmd
}
