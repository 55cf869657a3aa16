package main

import (
	"context"
	"log/slog"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools"
	"github.com/tokenbroker/tokenbroker/providers"
)

func (in *invocation) run(ctx context.Context) error {
	if len(in.args) == 0 {
		return usage(in.cmd, "run needs a command")
	}
	c, err := in.Connect(ctx, client.ViaEnv)
	if err != nil {
		return err
	}
	if !c.Running {
		return in.hostAndRun(ctx, c)
	}
	environment, err := tools.ChildEnvironment(ctx, in.toolRequest(c, in.targets, in.args), c.Secrets())
	if err != nil {
		return err
	}
	return process.Become(in.args, environment.List())
}

// toolRequest asks for the variables with which a command is about to start.
func (in *invocation) toolRequest(c connect.Connection, targets, command []string) tools.Request {
	request := c.Request(targets, in.minTTL)
	request.Command, request.Warn = command, warn
	return request
}

// hostAndRun runs the command in args with a private sidecar.
func (in *invocation) hostAndRun(ctx context.Context, alone connect.Connection) (err error) {
	secrets := alone.Secrets() // Those of the targets that were not chosen, too.
	own := alone.Config
	if own.Targets, err = target.Choose(own.Targets, in.targets...); err != nil {
		return err
	}
	// The variables of a generic target never reach kubectl, which may then act as the person.
	for _, t := range own.Targets {
		if t.Credential.Exchange.Audience == providers.ForClusters && providers.Get(t.Provider).Programs == nil {
			warn("target " + t.Name + " has provider generic, so kubectl does not use it and may use your own " +
				"kubeconfig; give it provider kubernetes and a url")
		}
	}
	options := sidecarOptions(own, slog.LevelWarn)
	return connect.Private(ctx, options, func(ctx context.Context, c connect.Connection) error {
		environment, err := tools.ChildEnvironment(ctx, in.toolRequest(c, nil, in.args), secrets)
		if err != nil {
			return err
		}
		return process.Run(in.args, environment.List())
	})
}
