package hub_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// examine returns doctor's verdict, and a line for each check.
func examine(t *testing.T, socket client.Client, targets ...string) string {
	t.Helper()
	report, err := socket.Doctor(t.Context(), targets...)
	testkit.Check(t, err)
	lines := fmt.Sprintln("ok:", report.OK)
	for _, c := range report.Checks {
		lines += fmt.Sprintf("%s %s: %s (%s)\n", c.Result, c.Name, c.Message, c.Hint)
	}
	return lines
}

func TestDoctorFollowsAnInstallation(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, "127.0.0.1:0")
	withOwnKeys(site)
	site.Edit("  callers:\n", "  keeper: {account: tokenbroker}\n  callers:\n")
	site.Edit("  kubernetes: {url", "  kubernetes: {provider: generic, url")
	site.Edit("targets: [argocd, forgejo]", "account: tofu, targets: [argocd, forgejo]")
	site.Service.Handle("/api/v1/user", testkit.Reply(http.StatusOK, `{"login":"robot"}`))
	site.Service.Handle("/api/v1/session/userinfo", testkit.Reply(http.StatusOK, `{"loggedIn":true,"username":"tofu"}`))
	testkit.Check(t, os.Remove(filepath.Join(site.Kanidm.Home, "forgejo.token")))
	var isNarrowed atomic.Bool
	h, socket := startHub(t, site, &cluster.Cluster{
		URL: "https://cluster.example.com", Namespace: "auth", TokenFile: site.Write("own.token", "token"),
		Transport: testkit.InProcess(func(w http.ResponseWriter, r *http.Request) {
			isAllowed := !isNarrowed.Load() && strings.Contains(string(testkit.Must(io.ReadAll(r.Body))),
				"flux-system:tf-runner")
			testkit.Reply(http.StatusOK, fmt.Sprintf(`{"status":{"allowed":%t}}`, isAllowed))(w, r)
		}),
	})
	testkit.WantIn(t, examine(t, socket), "ok: false",
		"fail wall: flux-system/tf-runner can read Secrets in every namespace")

	isNarrowed.Store(true)
	testkit.WantIn(t, examine(t, socket), "ok: true", "pass wall", "warn keeper", "tokenbroker hub adopt")
	if report := examine(t, socket); strings.Contains(report, "account tofu ()") {
		t.Errorf("an account with no ID garbles the report:\n%s", report)
	}

	first := site.Kanidm.AddKeeper("tokenbroker", "tofu")
	testkit.Check(t, hub.Adopt(t.Context(), nil, testkit.Must(site.Load()), exchange.NewSecret(first), nil))
	testkit.WantIn(t, examine(t, socket), "ok: false", "pass keeper", "fail apply: forgejo: ")

	site.Write("forgejo.token", hubtest.StaticToken)
	report := examine(t, socket)
	testkit.WantIn(t, report, "ok: true", "pass signing-keys: 1 published", "pass expires-next: hub:",
		"pass apply: argocd as tofu: it knows the caller as tofu", "pass apply: forgejo: it knows the caller as robot")
	if strings.Contains(report, "eyJ") || strings.Contains(report, "PRIVATE") || strings.Contains(report,
		hubtest.StaticToken) {
		t.Errorf("a secret is in:\n%s", report)
	}
	if only := examine(t, socket, "forgejo"); strings.Contains(only, "argocd as") || !strings.Contains(only,
		"as robot") {
		t.Errorf("for one target:\n%s", only)
	}
	if _, err := socket.Doctor(t.Context(), "nosuch"); !fault.Is(err, fault.UnknownTarget) {
		t.Errorf("for an unknown target: %v", err)
	}

	var rows string
	for _, row := range testkit.Must(socket.Status(t.Context())).Targets {
		rows += fmt.Sprintln(row.Name, row.State, row.ExpiresIn/86400)
	}
	testkit.WantIn(t, rows, "hub:state ok", "hub:keeper ok 29", "hub:signing-keys ok", "hub:certificate ok 29",
		"hub:authority ok 3649", "argocd/tofu idle")

	site.Edit("log_format", "log_fromat")
	if h.Reload() == nil {
		t.Fatal("the hub took bad settings")
	}
	testkit.WantIn(t, examine(t, socket), "ok: false", "fail settings: ", "log_fromat")
}
