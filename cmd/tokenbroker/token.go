package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/internal/connect"
)

func newTokenCommand(g *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "token TARGET",
		Short:             "Print a target's token",
		Example:           "  ARGOCD_AUTH_TOKEN=$(tokenbroker token argocd) argocd app list",
		Args:              exactlyOneArg("a target"),
		ValidArgsFunction: completeTargets(g),
	}
	minTTL := addMinTTLFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := g.Connect(cmd.Context(), "")
		if err != nil {
			return err
		}
		token, err := c.Token(cmd.Context(), args[0], *minTTL)
		if err != nil {
			return err
		}
		return result(token.Token + "\n")
	}
	return cmd
}

// duration is a flag that cannot be negative.
type duration time.Duration

func (d *duration) String() string { return time.Duration(*d).String() }
func (d *duration) Type() string   { return "duration" }

func (d *duration) Set(value string) error {
	parsed, err := time.ParseDuration(value)
	if err != nil || parsed < 0 {
		return errors.New("write it like 90s or 5m")
	}
	*d = duration(parsed)
	return nil
}

func addMinTTLFlag(cmd *cobra.Command) *time.Duration {
	minTTL := new(time.Duration)
	cmd.Flags().Var((*duration)(minTTL), "min-ttl", "renew first if a token has less than this left")
	return minTTL
}
