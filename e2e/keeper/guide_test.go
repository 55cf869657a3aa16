package keeper_test

import (
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// TestGuide follows docs/hub-secrets.md with the real client on a real server, and runs the cures that the hub names.
func TestGuide(t *testing.T) {
	t.Parallel()
	cli := harness.OptionalTool(t, "KANIDM")
	kanidm := harness.StartKanidm(t, harness.OptionalTool(t, "KANIDMD"))
	site := hubtest.NewSite(t, harness.FreeAddr(t))
	site.Edit(site.Kanidm.URL, kanidm.Site.URL)
	site.Write("ca.pem", string(kanidm.Site.CA))
	site.Edit("hub:\n", "hub:\n  state: {dir: state}\n  keeper: {account: tokenbroker}\n")
	site.Edit("targets: [kubernetes]", "account: tofu-k8s, targets: [kubernetes]")
	home := harness.TempDir(t)
	path := strings.Join([]string{filepath.Dir(cli), filepath.Dir(harness.Tokenbroker(t)), os.Getenv("PATH")}, ":")
	shell := harness.Command{Path: "sh", Args: []string{"-ec"}, Dir: harness.RepoPath(), Env: []string{
		"HOME=" + home, "PATH=" + path, "TOKENBROKER_CONFIG=" + site.File,
		"KANIDM_URL=" + kanidm.Site.URL, "KANIDM_CA_PATH=" + kanidm.Site.CAFile, "KANIDM_PASSWORD=" + kanidm.Password,
	}}
	// This account is from before there was a keeper.
	shell.With("kanidm login --name idm_admin; kanidm service-account create tofu-k8s old idm_admin").Output(t)
	shell.With(harness.GuideBlock(t, "kanidm.md", "sh", "setup.sh")).Output(t)

	// ask starts a new hub, which remembers no refusal.
	ask := func() string {
		defer harness.StartHub(t, site).Kill()
		reply, err := site.Client().PostForm(site.URL+"/token", hubtest.Form(site.PodToken("a"), "kubernetes"))
		testkit.Check(t, err)
		defer reply.Body.Close()
		return string(testkit.Must(io.ReadAll(reply.Body)))
	}
	cure := func(words string) string {
		t.Helper()
		answer := ask()
		harness.WantIn(t, answer, words)
		return regexp.MustCompile("run `([^`]+)`").FindStringSubmatch(answer)[1]
	}
	adopt := harness.GuideBlock(t, "hub-secrets.md", "sh", "hub adopt")
	harness.WantIn(t, adopt, cure("no working API token"))
	shell.With(adopt).Output(t)
	if ids := listed(t, kanidm, "tokenbroker"); len(ids) != 1 {
		t.Errorf("after the adoption the keeper has %v", ids)
	}
	harness.WantIn(t, ask(), "access_token")

	shell.With("kanidm service-account update tofu-k8s --entry-managed-by idm_admin").Output(t)
	shell.With(cure("does not manage")).Output(t)
	harness.WantIn(t, ask(), "access_token")

	kanidm.RemoveAccount("tofu-k8s")
	shell.With(cure("has no account") + "; kanidm group add-members k8s_configmap_writers tofu-k8s").Output(t)
	harness.WantIn(t, ask(), "access_token")

	testkit.Check(t, os.RemoveAll(filepath.Join(site.Kanidm.Home, "state")))
	shell.With(cure("no working API token")).Output(t)
	harness.WantIn(t, ask(), "access_token")
}
