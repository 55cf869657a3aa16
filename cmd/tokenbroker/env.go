package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/tools"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

func newEnvCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "env [TARGET...]",
		Short: "Print the targets' variables for a shell, or hand them to a CI job",
		Example: `  variables=$(tokenbroker env argocd) && eval "$variables"
  tokenbroker env --format fish | source
  tokenbroker env --format github`,
		ValidArgsFunction: completeTargets(g),
	}
	minTTL := addMinTTLFlag(cmd)
	name := cmd.Flags().String("format", "sh", "one of "+strings.Join(variables.Formats, ", ")+
		"; github appends to $GITHUB_ENV and masks the tokens")
	_ = cmd.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions(variables.Formats, cobra.ShellCompDirectiveNoFileComp))
	cmd.RunE = func(cmd *cobra.Command, targets []string) error {
		if err := variables.CheckFormat(*name); err != nil {
			return err
		}
		c, err := g.Connect(cmd.Context(), client.ViaEnv)
		if err != nil {
			return err
		}
		setUp, err := tools.Build(cmd.Context(), toolRequest(c, targets, *minTTL, nil))
		if err != nil {
			return err
		}
		return setUp.Variables.Write(os.Stdout, *name, setUp.Secrets)
	}
	return cmd
}
