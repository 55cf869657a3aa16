package main

import (
	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/tools"
)

func newEnvCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "env [TARGET...]",
		Short:             "Print the targets' variables, quoted for a shell",
		Example:           `  variables=$(tokenbroker env argocd) && eval "$variables"`,
		ValidArgsFunction: completeTargets(g),
	}
	minTTL := addMinTTLFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, targets []string) error {
		c, err := g.Connect(cmd.Context(), client.ViaEnv)
		if err != nil {
			return err
		}
		variables, err := tools.Build(cmd.Context(), c.Request(targets, *minTTL))
		if err != nil {
			return err
		}
		return result(variables.Exports())
	}
	return cmd
}
