package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/connect"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

// The hub's url is only a name: issuer_address leads to its real port.
const demoHubSettings = `issuer_url: %q
targets:
  kubernetes: {}
  argocd: {require_claims: {argocd_role: admin}}
  forgejo: {}
  vault: {}
hub:
  url: https://localhost
  listen: 127.0.0.1:0
  state: {dir: .}
  keeper: {account: tokenbroker}
  callers:
    ci: {kind: oidc, issuer_url: %q, ca_file: jobs.pem}
  grants:
    - caller: ci
      match: {repository_id: "42", ref: refs/heads/master, event_name: push}
      account: tofu-demo
      targets: [kubernetes, argocd]
`

// demoWithHub runs a hub and a stand-in for a forge's token service, and plays a CI job.
func (in *invocation) demoWithHub(ctx context.Context, issuer *devissuer.Issuer) error {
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
	file := filepath.Join(dir, "hub.yaml")
	if err := errors.Join(
		files.Write(filepath.Join(dir, "jobs.pem"), jobs.CA),
		files.Write(file, fmt.Appendf(nil, demoHubSettings, issuer.URL, jobs.URL)),
	); err != nil {
		return err
	}
	load := func() (*config.Config, error) { return demoSettings(issuer.CA, "TOKENBROKER_CONFIG="+file) }
	hubs, err := load()
	if err == nil {
		err = hub.Adopt(ctx, nil, hubs, exchange.NewSecret(issuer.AddKeeper("tokenbroker", "tofu-demo")), nil)
	}
	if err != nil {
		return err
	}
	serving, stop := context.WithCancel(ctx)
	defer stop()
	running, err := hub.Start(serving, hubs, hub.Options{Load: load, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer func() { stop(); _ = running.Wait() }()

	settingsOf := func(job devissuer.Job) (*config.Config, error) {
		for name, content := range variables.Parse(jobs.Environ(job)) {
			_ = os.Setenv(name, content)
		}
		own, err := demoSettings(append(files.ReadPrivate(filepath.Join(dir, "ca.crt")), jobs.CA...),
			"TOKENBROKER_ISSUER_KIND=hub", "TOKENBROKER_ISSUER_URL=https://localhost",
			"TOKENBROKER_ISSUER_ADDRESS="+running.Addr, "TOKENBROKER_SUBJECT_TOKEN_FROM=actions")
		if err != nil {
			return nil, err
		}
		own.Dir = dir
		return connect.FetchHubTargets(ctx, own)
	}
	_, refusal := settingsOf(devissuer.PushJob().With("ref", "refs/heads/feature"))
	own, err := settingsOf(devissuer.PushJob())
	if err != nil {
		return err
	}
	if len(in.args) > 0 {
		return in.hostAndRun(ctx, connect.Connection{Config: own})
	}
	err = in.showDemo(ctx, own, `A hub stands before a stand-in for Kanidm. It grants two of its four targets
to CI jobs of repository 42, for a push to master.

Such a job holds no secret. It showed the hub its own OIDC token, and got:`)
	if err != nil {
		return err
	}
	fmt.Printf(`
A job of another branch got:

  refused: %v

Nobody holds an API token either. The hub replaced the one that its keeper
adopted, and then minted one for the job's account:

`, refusal)
	for _, token := range append(issuer.Made("tokenbroker"), issuer.Listed("tofu-demo")...) {
		fmt.Println(" ", token)
	}
	return result("\nNext, follow the chain through the hub: tokenbroker demo --hub -- tokenbroker doctor\n")
}
