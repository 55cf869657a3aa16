package main

import (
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
		socket, err := g.Socket()
		if err != nil {
			return err
		}
		// A broker that is up holds the request until it is ready, so only the socket is polled for.
		for deadline := time.Now().Add(wait); ; time.Sleep(5 * time.Millisecond) {
			if err := socket.Ready(cmd.Context()); !fault.Is(err, client.NoBroker) || time.Now().After(deadline) {
				return err
			}
		}
	}
	return cmd
}
