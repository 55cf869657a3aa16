package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/kube"
	"github.com/tokenbroker/tokenbroker/internal/server"
)

func newExecCredentialCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:               "exec-credential TARGET",
		Short:             "Print a target's token for kubectl and client-go",
		Args:              takes("a target"),
		ValidArgsFunction: g.completeTargets,
		RunE: func(cmd *cobra.Command, args []string) error {
			version, err := kube.RequestedVersion(os.Getenv("KUBERNETES_EXEC_INFO"))
			if err != nil {
				return err
			}
			c, err := g.connect(cmd.Context(), server.ViaExecCredential)
			if err != nil {
				return err
			}
			token, err := c.broker().Token(cmd.Context(), args[0], 0)
			if err != nil {
				return err
			}
			return result(kube.ExecCredential(token, version))
		},
	}
}
