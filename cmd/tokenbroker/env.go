package main

import (
	"context"
	"os"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/tools"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

func (in *invocation) env(ctx context.Context) error {
	if err := variables.CheckFormat(in.format); err != nil {
		return err
	}
	c, err := in.Connect(ctx, client.ViaEnv)
	if err != nil {
		return err
	}
	setUp, err := tools.Build(ctx, in.toolRequest(c, in.args, nil))
	if err != nil {
		return err
	}
	return setUp.Variables.Write(os.Stdout, in.format, setUp.Secrets)
}
