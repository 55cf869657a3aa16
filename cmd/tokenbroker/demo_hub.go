package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

// demoHubURL is only a name: issuer_address leads to the hub's real port.
const demoHubURL = "https://localhost"

const demoHubSection = `hub:
  url: ` + demoHubURL + `
  listen: 127.0.0.1:0
  tls_cert_file: tls.pem
  tls_key_file: tls.pem
  callers:
    ci: {kind: oidc, issuer_url: %q, ca_file: jobs.pem}
  grants:
    - caller: ci
      match: {repository_id: "42", ref: refs/heads/master, event_name: push}
      targets: [kubernetes, argocd]
`

// demoWithHub runs a hub and a stand-in for a forge's token service, and plays a CI job.
func demoWithHub(ctx context.Context, issuer *devissuer.Issuer, args []string) error {
	jobs, err := devissuer.StartJobs()
	if err != nil {
		return err
	}
	defer jobs.Close()
	dir, err := connect.PrivateDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	certificate, key, err := selfsigned.New("tokenbroker hub")
	for name, content := range map[string][]byte{"tls.pem": append(key, certificate...), "jobs.pem": jobs.CA, "hub.yaml": fmt.Appendf(nil, demoHubSection, jobs.URL)} {
		err = cmp.Or(err, files.Write(filepath.Join(dir, name), content))
	}
	settings := append(setUpDemo(issuer), "CONFIG="+filepath.Join(dir, "hub.yaml"))
	load := func() (*config.Config, error) { return demoSettings(issuer.CA, settings...) }
	hubs, loadErr := load()
	if err = cmp.Or(err, loadErr); err != nil {
		return err
	}
	serving, stop := context.WithCancel(ctx)
	defer stop()
	running, err := hub.Start(serving, hubs, hub.Options{Load: load, Log: slog.New(slog.DiscardHandler), Version: releaseVersion()})
	if err != nil {
		return err
	}
	defer func() { stop(); _ = running.Wait() }()

	settingsOf := func(job devissuer.Job) (*config.Config, error) {
		for name, content := range variables.Parse(jobs.Environ(job)) {
			_ = os.Setenv(name, content)
		}
		own, err := demoSettings(append(certificate, jobs.CA...),
			"ISSUER_KIND=hub", "ISSUER_URL="+demoHubURL, "ISSUER_ADDRESS="+running.Addr, "SUBJECT_TOKEN_FROM=actions")
		if err != nil {
			return nil, err
		}
		own.Dir = dir
		return connect.Adopt(ctx, own)
	}
	_, refusal := settingsOf(devissuer.PushJob().With("ref", "refs/heads/feature"))
	own, err := settingsOf(devissuer.PushJob())
	if err != nil {
		return err
	}
	return playDemo(ctx, own, args, func(ctx context.Context, socket client.Client) error {
		status, err := socket.Status(ctx)
		if err != nil {
			return err
		}
		fmt.Print("A hub holds the API token for a stand-in for Kanidm. It grants two of its four targets\nto CI jobs of repository 42, for a push to master.\n\n")
		fmt.Printf("Such a job holds no secret. It showed the hub its own OIDC token, as\n%s, and got:\n\n", status.Caller)
		showTokens(status)
		fmt.Printf("\nA job of another branch got:\n\n  %s %v\n", paint(red, "refused"), refusal)
		fmt.Print("\nNext, follow the chain through the hub: tokenbroker demo --hub -- tokenbroker doctor\n")
		return nil
	})
}
