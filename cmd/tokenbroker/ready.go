package main

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

func newReadyCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ready",
		Short: "Succeed once the broker has written its files and tried each target",
		Long: `Succeed once the broker has written its files and tried each target.

A refused token does not fail the probe. It fails the command that needs the
token, which can then name the cause.`,
		Args: noArgs,
	}
	var wait time.Duration
	cmd.Flags().Var((*duration)(&wait), "wait", "how long to wait for the broker to start")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// A sidecar with --stay-up is ready whatever is wrong with the settings that this command shares.
		socket, wrong := g.Socket()
		if socket.Dir == "" {
			return wrong
		}
		// A broker that is up holds the request until it is ready, so only the socket is polled for.
		for deadline := time.Now().Add(wait); ; time.Sleep(5 * time.Millisecond) {
			if err := socket.Ready(cmd.Context()); !fault.Is(err, client.NoBroker) || time.Now().After(deadline) {
				if err != nil {
					return cmp.Or(wrong, err)
				}
				return nil
			}
		}
	}
	return cmd
}
