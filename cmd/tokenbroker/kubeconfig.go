package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/kube"
	"github.com/tokenbroker/tokenbroker/internal/standalone"
)

func newKubeconfigCommand(g *globals) *cobra.Command {
	return &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print a kubeconfig with a context for each Kubernetes target, and no secret",
		Example: "  tokenbroker --config tokenbroker.yaml kubeconfig > ~/.kube/tokenbroker",
		Args:    takes(""),
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := g.connect(cmd.Context(), "")
			if err != nil {
				return err
			}
			kubeconfig, err := c.kubeconfig(cmd.Context())
			if err != nil {
				return err
			}
			return result(kubeconfig)
		},
	}
}

func (c connection) kubeconfig(ctx context.Context) ([]byte, error) {
	if c.own == nil {
		return c.socket.Kubeconfig(ctx)
	}
	var clusters []kube.Cluster
	for _, target := range c.own.Targets {
		if !kube.HasContext(target.Describe()) {
			continue
		}
		if target.ProxyAddr != "" {
			return nil, standalone.NeedsProxy(target.Name)
		}
		clusters = append(clusters, kube.Cluster{Target: target.Name, Server: target.URL, CA: target.CA})
	}
	if len(clusters) == 0 {
		warn("no target has provider kubernetes and a url, so this kubeconfig leads nowhere")
	}
	plugin, err := c.plugin()
	return kube.Kubeconfig(clusters, plugin), err
}
