package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/tools"
)

func newExecCredentialCommand(g *connect.Flags) *cobra.Command {
	return &cobra.Command{
		Use:               "exec-credential TARGET",
		Short:             "Print a target's token for kubectl and client-go",
		Args:              exactlyOneArg("a target"),
		ValidArgsFunction: completeTargets(g),
		RunE:              func(cmd *cobra.Command, args []string) error { return execCredential(cmd.Context(), g, args[0]) },
	}
}

// isPluginCall matches the arguments in a broker's kubeconfig. Every kubectl call
// pays for this process, so they skip setting up the other commands.
func isPluginCall(args []string) bool {
	return len(args) == 5 && args[0] == "exec-credential" && args[1] != "" && args[1][0] != '-' &&
		args[2] == "--dir" && args[4] == "--socket-only"
}

func execCredential(ctx context.Context, g *connect.Flags, target string) error {
	request, err := tools.ParseExecRequest(os.Getenv("KUBERNETES_EXEC_INFO"))
	if err != nil {
		return err
	}
	c, err := g.Connect(ctx, client.ViaExecCredential)
	if err != nil {
		return err
	}
	reply, err := request.Answer(ctx, c.Broker, c.Config, target)
	if err != nil {
		return err
	}
	return result(reply)
}
