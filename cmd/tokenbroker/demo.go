package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Short enough to watch a renewal.
const demoLifetime = 6 * time.Second

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo [--hub] [-- COMMAND [ARG...]]",
		Short: "Show the whole flow on a built-in issuer, with nothing to set up",
		Example: `  tokenbroker demo
  tokenbroker demo --hub
  tokenbroker demo -- tokenbroker status`,
	}
	cmd.Flags().SetInterspersed(false)
	withHub := cmd.Flags().Bool("hub", false, "play a CI job that holds no secret, and gets its tokens from a hub")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		issuer, err := devissuer.Start()
		if err != nil {
			return err
		}
		defer issuer.Close()
		apiToken := issuer.AddDemo()
		if *withHub {
			issuer.Revoke(apiToken)
			return demoWithHub(cmd.Context(), issuer, args)
		}
		own, err := demoSettings(issuer.CA, "ISSUER_URL="+issuer.URL, "SUBJECT_TOKEN="+apiToken,
			"TARGETS=kubernetes,argocd,forgejo,vault", "TARGET_ARGOCD_REQUIRE_CLAIMS=argocd_role=admin")
		if err != nil {
			return err
		}
		if len(args) == 0 {
			issuer.SetLifetime(demoLifetime)
		}
		return playDemo(cmd.Context(), own, args, func(socket client.Client, status client.Status) error {
			return showDemo(cmd.Context(), issuer, socket, status)
		})
	}
	return cmd
}

// demoSettings takes variables without their prefix, and ignores the user's own settings.
func demoSettings(issuerCA []byte, variables ...string) (*config.Config, error) {
	// The private sidecar replaces the folder.
	sources := config.Sources{DirFlag: os.TempDir(), IssuerCA: string(issuerCA)}
	for _, variable := range variables {
		sources.Environ = append(sources.Environ, config.Prefix+variable)
	}
	settings, err := config.Read(sources)
	if err != nil {
		return nil, err
	}
	return settings.Check()
}

// playDemo runs the command in args with a private sidecar, or else show.
func playDemo(
	ctx context.Context, own *config.Config, args []string, show func(client.Client, client.Status) error,
) error {
	if len(args) > 0 {
		return hostAndRun(ctx, connect.Connection{Config: own}, nil, 0, args)
	}
	options := sidecarOptions(own, slog.LevelWarn)
	return connect.Private(ctx, options, func(ctx context.Context, c connect.Connection) error {
		socket := client.Client{Dir: c.Dir}
		status, err := socket.Status(ctx)
		if err != nil {
			return err
		}
		return show(socket, status)
	})
}

func showDemo(ctx context.Context, issuer *devissuer.Issuer, socket client.Client, status client.Status) error {
	first, err := socket.Token(ctx, "argocd", 0)
	if err != nil {
		return err
	}
	fmt.Printf("A stand-in for Kanidm runs at %s. Its tokens last %s; Kanidm's last 15m.\n", issuer.URL, demoLifetime)
	fmt.Print("The broker traded one API token for a verified token per target:\n\n")
	showTokens(status)

	fmt.Print("\nIt renews near half-life, without being asked. Watching argocd:\n\n")
	renewed, err := awaitRenewal(ctx, socket, first)
	if err != nil {
		return err
	}
	fmt.Printf("  %s with %s still left on the old token; the new one has %s\n", paint(green, "renewed"),
		time.Until(first.ExpiresAt).Round(100*time.Millisecond), time.Until(renewed.ExpiresAt).Round(100*time.Millisecond))
	fmt.Print("\nNext, run a command with these tokens: tokenbroker demo -- tokenbroker doctor\n")
	return nil
}

func showTokens(status client.Status) {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  TARGET\tIDENTITY\tTIME LEFT\tGROUPS")
	for _, t := range status.Targets {
		groups := strings.ReplaceAll(text.Groups(t.Groups), "@"+devissuer.Domain, "")
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\n", t.Name, t.Identity, timeLeft(t), groups)
	}
	_ = table.Flush()
}

func awaitRenewal(ctx context.Context, socket client.Client, old client.Token) (client.Token, error) {
	for {
		token, err := socket.Token(ctx, "argocd", 0)
		if err != nil || token.Token != old.Token {
			return token, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}
