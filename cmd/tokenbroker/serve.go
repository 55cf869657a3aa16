package main

import (
	"log/slog"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/sidecar"
)

func newServeCommand(g *connect.Flags) *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Run the broker: renew the tokens, and serve the socket, the files and the proxies",
		Args:  noArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := process.UntilSignal(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
			defer stop()
			settings, err := g.Settings()
			if err != nil {
				return err
			}
			own, err := settings.Check()
			if err != nil {
				return err
			}
			running, err := sidecar.Start(ctx, sidecarOptions(own, slog.LevelInfo))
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

func sidecarOptions(own *config.Config, defaultLevel slog.Level) sidecar.Options {
	return sidecar.Options{Options: engine.Options{Config: own, Log: newLogger(own, defaultLevel), Version: releaseVersion()}, Executable: connect.Executable()}
}
