package hub_test

import (
	"fmt"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// withAccounts gives argocd to a push as writer, and to a pull request as reader.
func withAccounts(t *testing.T) *fixture {
	f := start(t)
	for _, name := range []string{"writer", "reader"} {
		f.Write(name+".token", f.Kanidm.Grant(devissuer.Account{Name: name, Groups: testkit.Account.Groups}, "argocd"))
	}
	f.Edit("  grants:\n", `  accounts: {writer: {token_file: writer.token}, reader: {token_file: reader.token}}
  grants:
    - {name: plan, caller: ci, match: {repository_id: "42", event_name: pull_request}, account: reader, targets: [argocd]}
`)
	f.Edit("targets: [argocd, forgejo]", "account: writer, targets: [argocd, forgejo]")
	testkit.Check(t, f.Server.Reload())
	return f
}

func TestCallersOfOneTargetActAsTheirGrantsAccount(t *testing.T) {
	f := withAccounts(t)
	for run := range 3 {
		for event, account := range map[string]string{"push": "writer", "pull_request": "reader"} {
			job := f.Jobs.Token(devissuer.PushJob().With("event_name", event).With("run_id", fmt.Sprint(run)), f.URL)
			r := f.want(f.exchange(job, "argocd"), 200)
			payload, err := f.Kanidm.Verify("argocd", decode[hubwire.Token](t, r.body).AccessToken)
			testkit.Check(t, err)
			testkit.WantIn(t, string(payload), `"preferred_username":"`+account)
			testkit.WantIn(t, f.auditOf(r), `"target":"argocd","account":"`+account+`"`)
		}
	}
	if exchanges := f.Kanidm.Exchanges("argocd"); exchanges != 2 {
		t.Errorf("%d exchanges for two accounts", exchanges)
	}
	testkit.WantIn(t, f.metrics(),
		`tokenbroker_hub_requests_total{account="reader",caller="ci",result="granted",route="token",target="argocd"} 3`)
}

func TestTwoGrantsWithDifferentAccountsRefuseTheTarget(t *testing.T) {
	f := withAccounts(t)
	f.Edit("event_name: pull_request", "event_name: [pull_request, push]")
	testkit.Check(t, f.Server.Reload())
	r := f.want(f.exchange(f.JobToken(), "argocd"), 400, "invalid_target")
	testkit.WantIn(t, f.auditOf(r), `"result":"denied"`, "plan and apply give argocd as different accounts")
	targets := decode[hubwire.Targets](t, f.want(f.get("/v1/targets", f.JobToken()), 200).body).Targets
	if len(targets) != 1 || targets[0].Name != "forgejo" || f.Kanidm.Exchanges("argocd") > 0 {
		t.Errorf("the caller has %+v", targets)
	}
}
