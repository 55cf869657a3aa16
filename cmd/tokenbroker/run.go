package main

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools"
	"github.com/tokenbroker/tokenbroker/providers"
)

func newRunCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command with the targets' variables, hosting a broker for it if none runs",
		Example: `  tokenbroker run -- tofu apply
  tokenbroker run --target argocd -- argocd app list`,
	}
	cmd.Flags().SetInterspersed(false)
	targets := cmd.Flags().StringSlice("target", nil, "use only the targets with these `names`")
	_ = cmd.RegisterFlagCompletionFunc("target", completeTargets(g))
	minTTL := addMinTTLFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usage(cmd, "run needs a command")
		}
		c, err := g.Connect(cmd.Context(), client.ViaEnv)
		if err != nil {
			return err
		}
		if !c.Running {
			return hostAndRun(cmd.Context(), c, *targets, *minTTL, args)
		}
		environment, err := tools.ChildEnvironment(cmd.Context(), toolRequest(c, *targets, *minTTL, args), c.Secrets())
		if err != nil {
			return err
		}
		return process.Become(args, environment.List())
	}
	return cmd
}

// toolRequest asks for the variables with which a command is about to start.
func toolRequest(c connect.Connection, targets []string, minTTL time.Duration, command []string) tools.Request {
	request := c.Request(targets, minTTL)
	request.Command, request.Warn = command, warn
	return request
}

func hostAndRun(ctx context.Context, alone connect.Connection, targets []string, minTTL time.Duration, args []string) (err error) {
	secrets := alone.Secrets() // Those of the targets that were not chosen, too.
	if alone.Config.Targets, err = target.Choose(alone.Config.Targets, targets...); err != nil {
		return err
	}
	warnOfStrayKubectl(alone.Config.Targets)
	return connect.Private(ctx, sidecarOptions(alone.Config, slog.LevelWarn), func(ctx context.Context, c connect.Connection) error {
		environment, err := tools.ChildEnvironment(ctx, toolRequest(c, nil, minTTL, args), secrets)
		if err != nil {
			return err
		}
		return process.Run(args, environment.List())
	})
}

// warnOfStrayKubectl is for a generic target that looks meant for kubectl, which no variable of its own would reach.
func warnOfStrayKubectl(targets []target.Spec) {
	if slices.ContainsFunc(targets, func(t target.Spec) bool { return t.Provider == providers.ForClusters }) {
		return
	}
	for _, t := range targets {
		if t.Credential.Exchange.Audience == providers.ForClusters && providers.Get(t.Provider).Programs == nil {
			warn("target " + t.Name + " needs a url and provider kubernetes to get a context; " +
				"until then kubectl uses your own kubeconfig")
		}
	}
}
