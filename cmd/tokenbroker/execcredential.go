package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
)

func newExecCredentialCommand(g *connect.Flags) *cobra.Command {
	return &cobra.Command{
		Use:               "exec-credential TARGET",
		Short:             "Print a target's token for kubectl and client-go",
		Args:              exactlyOneArg("a target"),
		ValidArgsFunction: completeTargets(g),
		RunE: func(cmd *cobra.Command, args []string) error {
			return execCredential(cmd.Context(), g, args[0])
		},
	}
}

func execCredential(ctx context.Context, g *connect.Flags, name string) error {
	request, err := kubeconfig.ParseExecRequest(os.Getenv("KUBERNETES_EXEC_INFO"))
	if err != nil {
		return err
	}
	c, err := g.Connect(ctx, client.ViaExecCredential)
	if err != nil {
		return err
	}
	reply, err := request.Ask(ctx, c.Broker, name)
	if err != nil {
		return err
	}
	return result(reply)
}
