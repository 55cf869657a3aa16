package main

import (
	"context"
	"os"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
)

func (in *invocation) token(ctx context.Context) error {
	c, err := in.Connect(ctx, "")
	if err != nil {
		return err
	}
	token, err := c.Token(ctx, in.args[0], in.minTTL)
	if err != nil {
		return err
	}
	return result(token.Token + "\n")
}

func (in *invocation) execCredential(ctx context.Context) error {
	c, err := in.Connect(ctx, client.ViaExecCredential)
	if err != nil {
		return err
	}
	reply, err := kubeconfig.Answer(ctx, c.Broker, in.args[0], os.Getenv("KUBERNETES_EXEC_INFO"))
	if err != nil {
		return err
	}
	return result(reply)
}
