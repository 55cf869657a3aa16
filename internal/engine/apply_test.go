package engine

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func runOnDemand(t *testing.T, c *config.Config) *Engine {
	e := testkit.Must(New(Options{Config: c, Log: slog.New(slog.DiscardHandler), OnDemand: true}))
	var running sync.WaitGroup
	running.Go(func() { e.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return e
}

func TestApplyTouchesOnlyWhatChanges(t *testing.T) {
	w := testkit.NewWorld(t)
	e := runOnDemand(t, w.Config("TARGETS=kubernetes,argocd,forgejo"))
	for _, name := range []string{"kubernetes", "argocd", "forgejo"} {
		testkit.Must(e.Token(t.Context(), name, 0))
	}
	testkit.Check(t, e.Apply(w.Config("TARGETS=kubernetes,argocd", "TARGET_ARGOCD_SCOPES=openid").Targets))
	testkit.Must(e.Token(t.Context(), "kubernetes", 0))
	testkit.Must(e.Token(t.Context(), "argocd", 0))
	_, err := e.Token(t.Context(), "forgejo", 0)
	if kept, edited := w.Exchanges("kubernetes"), w.Exchanges("argocd"); kept != 1 || edited != 2 || !fault.Is(err, fault.UnknownTarget) {
		t.Errorf("%d exchanges for the same target, %d for the edited one, and for the removed one: %v", kept, edited, err)
	}
}

func TestACallerOutlastsAnEditOfItsTarget(t *testing.T) {
	w := testkit.NewWorld(t)
	e := runOnDemand(t, w.Config())
	edited := w.Config("TARGET_KUBERNETES_SCOPES=openid").Targets
	w.Intercept(testkit.On(testkit.TokenPath, func(reply http.ResponseWriter, r *http.Request) {
		w.Intercept(nil)
		_ = e.Apply(edited)
		testkit.Hang(reply, r)
	}))
	if token, err := e.Token(t.Context(), "kubernetes", 0); err != nil || len(token.Claims.Groups) > 0 {
		t.Errorf("got groups %q, %v", token.Claims.Groups, err)
	}
}

func TestOnDemandAReplacedFileIsReadForTheNextCaller(t *testing.T) {
	path := testkit.Write(t, filepath.Join(t.TempDir(), "token"), "first")
	c := testkit.NewWorld(t).Config("TARGET_KUBERNETES_STATIC_TOKEN_FILE=" + path)
	synctest.Test(t, func(t *testing.T) {
		e := runOnDemand(t, c)
		testkit.Must(e.Token(t.Context(), "kubernetes", 0))
		attempted := e.byID["kubernetes"].renewer.State().LastAttempt
		testkit.Write(t, path, "second")
		time.Sleep(time.Minute)
		if e.byID["kubernetes"].renewer.State().LastAttempt != attempted {
			t.Error("an attempt was made without a caller")
		}
		if token := testkit.Must(e.Token(t.Context(), "kubernetes", 0)); token.Value.Reveal() != "second" {
			t.Errorf("got %q", token.Value.Reveal())
		}
	})
}

func TestOnDemandCallersPollAnAPITokensFile(t *testing.T) {
	w := testkit.NewWorld(t)
	e := runOnDemand(t, w.Config())
	first := testkit.Must(e.Token(t.Context(), "kubernetes", 0))
	testkit.Write(t, w.TokenFile, w.NewAPIToken("tofu", devissuer.APITokenOptions{Label: "second"}))
	// This stands for the second that passes between two polls.
	e.byID["kubernetes"].polls = rate.Sometimes{}
	if second := testkit.Must(e.Token(t.Context(), "kubernetes", 0)); second.Claims.ID == first.Claims.ID {
		t.Error("the token is still the one for the old file")
	}
}

func TestAnAPITokenIsNeverHandedOut(t *testing.T) {
	w := testkit.NewWorld(t)
	static := []string{"TARGETS=a", "TARGET_A_STATIC_TOKEN_FILE=" + w.TokenFile}
	for _, settings := range [][]string{
		nil, {"TARGET_A_URL=a", "TARGET_A_PROXY_ADDR=none"}, {"TARGET_A_URL=127.0.0.1:1", "TARGET_A_PROVIDER=vault", "TARGET_A_VAULT_ROLE=a"},
	} {
		_, err := runOnDemand(t, w.Config(append(settings, static...)...)).Token(t.Context(), "a", 0)
		testkit.WantIn(t, fmt.Sprint(err), "holds a Kanidm API token, which is never handed out")
	}
}

func TestOneFaultAtAnyStepOfKanidmsProtocolIsNoCause(t *testing.T) {
	type mishap struct {
		path  string
		reply http.HandlerFunc
	}
	cases := map[string]mishap{}
	for _, path := range []string{testkit.DiscoveryPath, testkit.KeysPath, testkit.TokenPath} {
		for name, reply := range map[string]http.HandlerFunc{
			"429": testkit.Reply(429, ""), "500": testkit.Reply(500, ""), "a gateway's 404": testkit.Reply(404, ""), "a hang": testkit.Hang,
			"a dead connection": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		} {
			cases[name+" at "+filepath.Base(path)] = mishap{path, reply}
		}
	}
	testkit.Concurrently(t, cases, func(t *testing.T, c mishap) {
		w := testkit.NewWorld(t)
		var happened atomic.Bool
		w.Intercept(testkit.On(c.path, func(reply http.ResponseWriter, r *http.Request) {
			w.Intercept(nil)
			happened.Store(true)
			reply.Header().Del("X-Kanidm-Version")
			reply.Header().Del("X-Kanidm-Opid")
			c.reply(reply, r)
		}))
		if _, err := runOnDemand(t, w.Config()).Token(t.Context(), "kubernetes", 0); err != nil || !happened.Load() {
			t.Errorf("the fault happened: %t; got %v", happened.Load(), err)
		}
	})
}

func TestOnDemandAMissingFileIsLoggedBeforeAnyCallerNeedsIt(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	c := testkit.NewWorld(t).Config("TARGET_KUBERNETES_STATIC_TOKEN_FILE=" + path)
	synctest.Test(t, func(t *testing.T) {
		lines := new(testkit.Log)
		e := testkit.Must(New(Options{Config: c, Log: slog.New(slog.NewTextHandler(lines, nil)), OnDemand: true}))
		ctx, cancel := context.WithTimeout(t.Context(), 90*time.Minute)
		defer cancel()
		e.Run(ctx)
		if n := strings.Count(lines.String(), path+" does not exist"); n != 2 {
			t.Errorf("%d warnings in 90 minutes, want one an hour", n)
		}
	})
}
