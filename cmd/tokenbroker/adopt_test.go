package main

import (
	"io/fs"
	"net/http"
	"net/http/httputil"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// keptSite has a keeper, which mints for the pods' grant, and a signed target. It returns the keeper's first token.
func keptSite(t *testing.T) (site *hubtest.Site, given string) {
	site = hubtest.NewSite(t, "127.0.0.1:0")
	site.Edit("log_format", "log_level: debug\ndir: run\nlog_format")
	site.Edit("hub:\n", "  wiki: {url: 'https://wiki.example.com', signed: true, audience: wiki}\n"+
		"hub:\n  state: {dir: state}\n  keeper: {account: tokenbroker, rotate_every: 5s}\n")
	site.Edit("targets: [kubernetes]", "account: tofu, targets: [kubernetes, argocd, wiki]")
	return site, site.Kanidm.AddKeeper("tokenbroker", "tofu")
}

func adopt(t *testing.T, site *hubtest.Site, input string, args ...string) program {
	p := command(t, []string{"TOKENBROKER_CONFIG=" + site.File}, append([]string{"hub", "adopt"}, args...)...)
	p.Stdin = strings.NewReader(input)
	return p
}

func TestAdoptSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	site, given := keptSite(t)
	want := func(p program, exit int, words string) {
		t.Helper()
		p.wantExit(t, exit)
		if testkit.WantIn(t, p.stderr.String(), words); strings.Contains(p.stderr.String(), "eyJ") {
			t.Errorf("a token is in %s", p.stderr)
		}
	}
	want(adopt(t, site, ""), 2, "kubectl exec the flag -i")
	want(adopt(t, site, given+"\n"+given), 2, "more than a token")
	want(adopt(t, site, strings.Repeat("x", 1<<20)), 6, "not a read-write API token")
	want(adopt(t, site, site.Kanidm.APIToken), 6, "--readwrite")
	want(adopt(t, site, site.Kanidm.APIToken), 6, "goes on working")
	want(adopt(t, site, "", given), 2, "error")
	want(adopt(t, hubtest.NewSite(t, "127.0.0.1:0"), given), 2, "no hub.keeper")
	site.Write("state/state.json", `{"format": 2}`)
	want(adopt(t, site, given), 2, "has format 2")
	if made := site.Kanidm.Made("tokenbroker"); len(made) != 1 || made[0].Destroyed {
		t.Errorf("a refused adoption made or destroyed a token")
	}
}

// TestCanaryAtTheKeeper follows a hub from before its adoption, through a rotation, to a Kanidm that echoes.
func TestCanaryAtTheKeeper(t *testing.T) {
	t.Parallel()
	site, given := keptSite(t)
	kanidm := site.Kanidm
	// seen is all that anyone but Kanidm's API gets to see.
	var seen, exchanged testkit.Log
	watch := func(next devissuer.Interceptor) {
		kanidm.Intercept(func(w http.ResponseWriter, r *http.Request, issuer http.Handler) {
			if whole, _ := httputil.DumpRequest(r, true); r.URL.Path == testkit.TokenPath {
				_, _ = exchanged.Write(whole)
			} else if !strings.HasPrefix(r.URL.Path, "/v1/") {
				_, _ = seen.Write(whole)
			}
			next(w, r, issuer)
		})
	}
	watch(func(w http.ResponseWriter, r *http.Request, issuer http.Handler) { issuer.ServeHTTP(w, r) })
	hub := command(t, nil, "hub", "--config", site.File).start(t)
	hub.awaitOutput(t, `"msg":"ready"`)
	defer func() {
		if t.Failed() {
			t.Log(hub.stderr)
		}
	}()
	ready := regexp.MustCompile(`"address":"([^"]+)","metrics_address":"([^"]+)`)
	addresses := ready.FindStringSubmatch(hub.stderr.String())
	web := site.Client()
	send := func(method, url, form string) string {
		t.Helper()
		request := testkit.Must(http.NewRequest(method, url, strings.NewReader(form)))
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		reply, err := web.Do(request)
		testkit.Check(t, err)
		defer reply.Body.Close()
		whole, _ := httputil.DumpResponse(reply, true)
		_, _ = seen.Write(whole)
		return string(whole)
	}
	exchange := func(target string) string {
		return send(http.MethodPost, "https://"+addresses[1]+"/token", hubtest.Form(site.PodToken("a"), target).Encode())
	}
	run := func(p program) string {
		_ = p.Run()
		_, _ = seen.Write([]byte(p.stdout.String() + p.stderr.String()))
		return p.stdout.String() + p.stderr.String()
	}

	testkit.WantIn(t, exchange("kubernetes"), " 503 ", "tokenbroker hub adopt")
	testkit.WantIn(t, run(adopt(t, site, "Success: This token will only be displayed ONCE\n"+given+"\n")), "has saved")
	testkit.WantIn(t, exchange("kubernetes"), " 200 ")
	testkit.WantIn(t, exchange("wiki"), " 200 ")
	testkit.Eventually(t, "a rotation", func() bool { return kanidm.Made("tokenbroker")[1].Destroyed })
	if made := kanidm.Made("tofu"); len(made) != 2 || !kanidm.Made("tokenbroker")[0].Destroyed {
		t.Errorf("the account has had %d tokens, want its own and one from the keeper; or the given one is left", len(made))
	}
	inspect := func() {
		for _, args := range [][]string{{"doctor"}, {"doctor", "-o", "json"}, {"status"}, {"status", "-o", "json"}} {
			testkit.WantIn(t, run(command(t, []string{"TOKENBROKER_CONFIG=" + site.File}, args...)), "keeper")
		}
	}
	inspect()

	watch(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.Header().Set("X-Kanidm-Opid", r.Header.Get("Authorization"))
		http.Error(w, r.Header.Get("Authorization")+r.FormValue("subject_token"), http.StatusBadRequest)
	})
	testkit.WantIn(t, exchange("argocd"), " 503 ", "HTTP 400")
	testkit.WantIn(t, run(adopt(t, site, given)), "HTTP 400")
	hub.awaitOutput(t, `keeps trying","error":"Kanidm answered with HTTP 400`)
	inspect()
	testkit.WantIn(t, send(http.MethodGet, "https://"+addresses[1]+"/jwks.json", ""), "P-256")
	testkit.WantIn(t, send(http.MethodGet, "http://"+addresses[2]+"/metrics", ""), "tokenbroker_hub_state_readable 1",
		`tokenbroker_keeper_results_total{account="tofu",result="minted"} 1`,
		`tokenbroker_keeper_results_total{account="tokenbroker",result="failed"}`,
		"tokenbroker_keeper_token_expiry_timestamp_seconds 1.")

	kanidm.Intercept(nil)
	testkit.Check(t, hub.Process.Signal(syscall.SIGINT))
	web.CloseIdleConnections()
	if hub.wantExit(t, 0); len(kanidm.Listed("tofu")) != 1 {
		t.Error("the hub left a token of the account behind")
	}
	_, _ = seen.Write([]byte(hub.stdout.String() + hub.stderr.String()))
	searchForKeptSecrets(t, kanidm, seen.String(), exchanged.String())
}

// searchForKeptSecrets allows an account's token in an exchange, and the keeper's and the keys in the state.
func searchForKeptSecrets(t *testing.T, kanidm *testkit.World, seen, exchanged string) {
	saved := state.New(state.Folder(filepath.Join(kanidm.Home, "state")))
	testkit.Check(t, saved.Refresh(t.Context()))
	testkit.Check(t, filepath.WalkDir(kanidm.Home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && entry.Name() != "state.json" {
			seen += testkit.Read(path)
		}
		return err
	}))
	holds := func(content, secret string) bool {
		// Every API token of an account has the same middle, so only its end tells.
		ends := slices.Delete(traces(secret), 2, 3)
		return slices.ContainsFunc(ends, func(s string) bool { return strings.Contains(content, s) })
	}
	minted := kanidm.Made("tofu")[1].Token
	if !holds(exchanged, minted) || len(saved.Current().SigningKeys) == 0 {
		t.Fatal("the canary has nothing to find")
	}
	if holds(seen+testkit.Read(filepath.Join(kanidm.Home, "state", "state.json")), minted) {
		t.Error("the account's token has leaked")
	}
	for i, token := range kanidm.Made("tokenbroker") {
		if holds(seen+exchanged, token.Token) {
			t.Errorf("the keeper's token number %d has leaked", i)
		}
	}
	for _, key := range slices.Concat(saved.Current().SigningKeys, saved.Current().Authorities) {
		// The private number of a P-256 key ends in the first line of its PEM, or in PKCS #8 in the second.
		// In a JWK it would be the member d.
		lines := strings.Split(key.Private.Reveal(), "\n")
		number := lines[1] + lines[2][:26]
		if strings.Contains(lines[0], "EC PRIVATE") {
			number = lines[1][:52]
		}
		if holds(seen+exchanged, number) || strings.Contains(seen, `"d":"`) {
			t.Error("a private key has leaked")
		}
	}
}
