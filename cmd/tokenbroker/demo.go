package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
)

// Short enough to watch a renewal.
const demoLifetime = 6 * time.Second

func (in *invocation) demo(ctx context.Context) error {
	issuer, err := devissuer.Start()
	if err != nil {
		return err
	}
	defer issuer.Close()
	apiToken := issuer.AddDemo()
	if in.withHub {
		issuer.Revoke(apiToken)
		return in.demoWithHub(ctx, issuer)
	}
	own, err := demoSettings(issuer.CA, "TOKENBROKER_ISSUER_URL="+issuer.URL, "TOKENBROKER_SUBJECT_TOKEN="+apiToken,
		"TOKENBROKER_TARGETS=kubernetes,argocd,forgejo,vault",
		"TOKENBROKER_TARGET_ARGOCD_REQUIRE_CLAIMS=argocd_role=admin")
	if err != nil {
		return err
	}
	if len(in.args) > 0 {
		return in.hostAndRun(ctx, connect.Connection{Config: own})
	}
	issuer.SetLifetime(demoLifetime)
	fmt.Printf(`A stand-in for Kanidm runs at %s. Its tokens last %s; Kanidm's last 15m.
To run a command with such tokens, try: tokenbroker demo -- tokenbroker doctor

`, issuer.URL, demoLifetime)
	return in.showDemo(ctx, own,
		"The broker traded one API token for a verified token per target:",
		`
Left alone, those tokens would be all but dead in three seconds. The broker replaces
them near half-life, without being asked. Waiting three seconds for the renewed ones:`)
}

// demoSettings takes these variables, and ignores the user's own settings.
func demoSettings(issuerCA []byte, variables ...string) (*config.Config, error) {
	// The private sidecar replaces the folder.
	settings, err := config.Read(config.Sources{DirFlag: os.TempDir(), IssuerCA: string(issuerCA), Environ: variables})
	if err != nil {
		return nil, err
	}
	return settings.Check()
}

// showDemo runs a private sidecar, and prints its status under each caption. Tokens are renewed between those.
func (in *invocation) showDemo(ctx context.Context, own *config.Config, captions ...string) error {
	options := sidecarOptions(own, slog.LevelWarn)
	return connect.Private(ctx, options, func(ctx context.Context, c connect.Connection) error {
		for i, caption := range captions {
			fmt.Print(caption, "\n\n")
			if i > 0 {
				time.Sleep(demoLifetime / 2)
			}
			if err := in.showStatus(ctx, client.Client{Dir: c.Dir}); err != nil {
				return err
			}
		}
		return nil
	})
}
