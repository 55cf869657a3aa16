package main

import (
	"log/slog"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/sidecar"
)

func newServeCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Run the broker: renew the tokens, and serve the socket, the files and the proxies",
		Args:  takes(""),
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := interruptContext(cmd.Context())
			defer stop()
			settings, err := g.settings()
			if err != nil {
				return err
			}
			own, err := settings.Check()
			if err != nil {
				return err
			}
			self, err := executable()
			if err != nil {
				return err
			}
			running, err := sidecar.Start(ctx, sidecar.Options{
				Config: own, Log: newLogger(own, slog.LevelInfo), Executable: self, Version: releaseVersion(),
			})
			if err != nil {
				return err
			}
			// Parsing the system's roots leaves garbage that an idle process would hold on to.
			if running.Ready(ctx) == nil {
				debug.FreeOSMemory()
			}
			return running.Wait()
		},
	}
}
