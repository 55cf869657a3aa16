package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestWithNoDaemonAnExpiringAPITokenIsWarnedOfOnceADay(t *testing.T) {
	w := testkit.NewWorld(t)
	wantWarning := func(when string, want bool, target string) {
		t.Helper()
		call := command(t, w.Environ("TARGETS=kubernetes,argocd"), "token", target)
		call.wantExit(t, 0)
		if said := call.stderr.String(); strings.Contains(said, `expires within 14 days" target=`+target+` label=brief`) != want {
			t.Fatalf("%s, it said %q", when, said)
		}
	}
	replace := func(left time.Duration) {
		testkit.Write(t, w.TokenFile, w.NewAPIToken("tofu", devissuer.APITokenOptions{Label: "brief", Expiry: time.Now().Add(left)}))
	}
	const day = 24 * time.Hour
	replace(30 * day)
	wantWarning("with a month left", false, "kubernetes")
	replace(3 * day)
	wantWarning("with three days left", true, "kubernetes")
	wantWarning("on the next call", false, "kubernetes")
	wantWarning("for another target of that token", false, "argocd")

	stamps, _ := filepath.Glob(files.Dir(w.Dir).Cached("warned-*"))
	for _, stamp := range stamps {
		testkit.Check(t, os.Chtimes(stamp, time.Time{}, time.Now().Add(-day)))
	}
	wantWarning("a day later", true, "kubernetes")
	wantWarning("later on that day", false, "kubernetes")
}
