package main

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/child"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/credential"
	"github.com/tokenbroker/tokenbroker/internal/kube"
	"github.com/tokenbroker/tokenbroker/internal/server"
	"github.com/tokenbroker/tokenbroker/internal/toolenv"
)

func newRunCommand(g *globals) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command with the targets' variables, hosting a broker for it if none runs",
		Example: `  tokenbroker run -- tofu apply
  tokenbroker run --target argocd -- argocd app list`,
	}
	cmd.Flags().SetInterspersed(false)
	targets := cmd.Flags().StringSlice("target", nil, "use only the targets with these `names`")
	_ = cmd.RegisterFlagCompletionFunc("target", g.completeTargets)
	minTTL := addMinTTLFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return usage(cmd, "run needs a command")
		}
		c, err := g.connect(cmd.Context(), server.ViaEnv)
		if err != nil {
			return err
		}
		if c.own != nil {
			warnOfStrayKubectl(c.own, *targets)
			return hostAndRun(cmd.Context(), c.own, *targets, *minTTL, args)
		}
		request, err := c.environmentRequest(*targets, *minTTL)
		if err != nil {
			return err
		}
		environment, err := childEnvironment(cmd.Context(), request, secretsIn(c.shared))
		if err != nil {
			return err
		}
		return child.Become(args, environment.List())
	}
	return cmd
}

func hostAndRun(ctx context.Context, own *config.Config, targets []string, minTTL time.Duration, args []string) error {
	secrets := secretsIn(own)
	var err error
	if own.Targets, err = own.Select(targets); err != nil {
		return err
	}
	return host(ctx, own, func(ctx context.Context, c connection) error {
		request, err := c.environmentRequest(nil, minTTL)
		if err != nil {
			return err
		}
		environment, err := childEnvironment(ctx, request, secrets)
		if err != nil {
			return err
		}
		switch status, err := child.Run(args, environment.List()); {
		case err != nil:
			return err
		case status.Signaled():
			return killedBy(status.Signal())
		default:
			return exitStatus(status.ExitStatus())
		}
	})
}

// warnOfStrayKubectl is for a target that looks meant for kubectl but gets no context.
func warnOfStrayKubectl(own *config.Config, names []string) {
	targets, _ := own.Select(names)
	if slices.ContainsFunc(targets, func(t config.Target) bool { return kube.HasContext(t.Describe()) }) {
		return
	}
	for _, t := range targets {
		if t.Provider.Kubeconfig || t.Exchange.Audience == "kubernetes" && t.Provider.Name == "generic" {
			warn("target " + t.Name + " needs a url and provider kubernetes to get a context; until then kubectl uses your own kubeconfig")
		}
	}
}

// childEnvironment has the targets' variables and the way to the broker, but no
// settings and no long-lived secret.
func childEnvironment(ctx context.Context, request toolenv.Request, secrets []string) (toolenv.Environment, error) {
	request.Inherited = withoutSettings(request.Inherited, string(request.Dir), secrets)
	variables, err := toolenv.Build(ctx, request)
	maps.Copy(request.Inherited, variables)
	return request.Inherited, err
}

// secretsIn lists the long-lived secrets that this process can read, if it has settings.
func secretsIn(own *config.Config) []string {
	if own == nil {
		return nil
	}
	var secrets []string
	for _, target := range own.Targets {
		for _, c := range []config.Credential{target.Credential, target.ClientSecret} {
			if secret, err := credential.Read(c); err == nil {
				secrets = append(secrets, secret.Reveal())
			}
		}
	}
	return secrets
}

// withoutSettings also drops a secret under any other name: a CI job tends to
// hold it twice, as its own variable and as ours.
func withoutSettings(inherited toolenv.Environment, dir string, secrets []string) toolenv.Environment {
	const shortestSecret = 12 // A shorter one would match innocent variables.
	raw := os.Getenv(config.SubjectTokenVariable)
	cleaned, _ := credential.Read(config.Credential{Value: exchange.NewSecret(raw)})
	secrets = append(secrets, raw, cleaned.Reveal())
	maps.DeleteFunc(inherited, func(name, value string) bool {
		return strings.HasPrefix(name, config.Prefix) || slices.ContainsFunc(secrets, func(secret string) bool {
			return len(secret) >= shortestSecret && strings.Contains(value, secret)
		})
	})
	inherited[config.Prefix+"DIR"] = dir
	return inherited
}
