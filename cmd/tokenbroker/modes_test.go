package main

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A modeCase must end the same way with a sidecar and with no daemon.
type modeCase struct {
	// before prepares the world, and returns more settings.
	before func(*testing.T, *testkit.World) []string
	// between runs after a first call, if it is set.
	between   func(*testing.T, *testkit.World)
	args      string
	exit      int
	words     string
	exchanges int
}

func withSettings(settings ...string) func(*testing.T, *testkit.World) []string {
	return func(*testing.T, *testkit.World) []string { return settings }
}

func withIssuer(change func(*testkit.World)) func(*testing.T, *testkit.World) []string {
	return func(_ *testing.T, w *testkit.World) []string {
		change(w)
		return nil
	}
}

func revoke(w *testkit.World) { w.Revoke(w.APIToken) }

func modeCases() map[string]modeCase {
	const token = "token kubernetes"
	return map[string]modeCase{
		"a token":               {args: token, words: "eyJ", exchanges: 1},
		"a second call":         {between: func(*testing.T, *testkit.World) {}, args: token, words: "eyJ", exchanges: 1},
		"the plugin":            {args: "exec-credential kubernetes", words: `"token":"eyJ`, exchanges: 1},
		"variables":             {before: withSettings("TARGET_KUBERNETES_PROVIDER=argocd"), args: "env", words: "ARGOCD_AUTH_TOKEN='eyJ", exchanges: 1},
		"doctor":                {args: "doctor", words: "a verified id token", exchanges: -1},
		"an unknown target":     {args: "token kubernets", exit: 4, words: `did you mean "kubernetes"?`, exchanges: -1},
		"an impossible min-ttl": {args: token + " --min-ttl 1h", exit: 2, words: "they last 14m59s, and less the time to renew one, that leaves 14m49s at most", exchanges: 1},
		"a revoked API token":   {before: withIssuer(revoke), args: token, exit: 6, words: "Kanidm refused the API token"},
		"an unknown client":     {before: withSettings("TARGET_KUBERNETES_AUDIENCE=nobody"), args: token, exit: 7, words: "no OAuth2 client"},
		"a missing claim":       {before: withSettings("TARGET_KUBERNETES_REQUIRE_CLAIMS=role=admin"), args: token, exit: 8, words: `no claim "role"`, exchanges: 1},
		"a missing token file":  {before: withSettings("SUBJECT_TOKEN_FILE=/nowhere"), args: token, exit: 6, words: "/nowhere does not exist"},
		"an issuer that is down": {
			before: withIssuer(func(w *testkit.World) { w.Close() }), args: token, exit: 5, words: "cannot reach Kanidm",
		},
		"one 503 at start": {
			args: token, words: "eyJ", exchanges: 1,
			before: withIssuer(func(w *testkit.World) {
				w.Intercept(testkit.On(testkit.TokenPath, func(reply http.ResponseWriter, _ *http.Request) {
					w.Intercept(nil)
					reply.WriteHeader(http.StatusServiceUnavailable)
				}))
			}),
		},
		"a missing token file that appears with bad content": {
			before: func(_ *testing.T, w *testkit.World) []string {
				return []string{"SUBJECT_TOKEN_FILE=" + w.Home + "/late"}
			},
			between: func(t *testing.T, w *testkit.World) { testkit.Write(t, w.Home+"/late", "two words") },
			args:    token, exit: 6, words: "holds more than a token",
		},
		"an outage with a good token": {
			between: func(_ *testing.T, w *testkit.World) { w.Close() }, args: token, words: "eyJ", exchanges: 1,
		},
		"a replaced API token": {
			before: withIssuer(revoke), args: token, words: "eyJ", exchanges: 1,
			between: func(t *testing.T, w *testkit.World) {
				testkit.Write(t, w.TokenFile, w.NewAPIToken("tofu", devissuer.APITokenOptions{}))
			},
		},
		"a rotated static token": {
			before: func(t *testing.T, w *testkit.World) []string {
				return []string{"TARGET_KUBERNETES_STATIC_TOKEN_FILE=" + testkit.Write(t, w.Home+"/static", "first")}
			},
			between: func(t *testing.T, w *testkit.World) { testkit.Write(t, w.Home+"/static", "second") },
			args:    token, words: "second",
		},
	}
}

func TestSidecarAndNoDaemonAgree(t *testing.T) {
	t.Parallel()
	for mode, daemon := range map[string]bool{"sidecar": true, "no daemon": false} {
		t.Run(mode, func(t *testing.T) {
			testkit.Concurrently(t, modeCases(), func(t *testing.T, c modeCase) { c.run(t, daemon) })
		})
	}
}

func (c modeCase) run(t *testing.T, daemon bool) {
	w := testkit.NewWorld(t)
	var settings []string
	if c.before != nil {
		settings = c.before(t, w)
	}
	environ := w.Environ(settings...)
	if daemon {
		serve(t, w, settings...)
		environ = []string{"TOKENBROKER_DIR=" + w.Dir}
	}
	if c.between != nil {
		_ = command(t, environ, strings.Fields(c.args)...).Run()
		c.between(t, w)
	}
	caller := command(t, environ, strings.Fields(c.args)...)
	testkit.WantIn(t, caller.wantExit(t, c.exit)+caller.stderr.String(), c.words)
	// A count of -1 is one that may differ, since only a sidecar exchanges unasked.
	if n := w.Exchanges("kubernetes"); c.exchanges >= 0 && n != c.exchanges {
		t.Errorf("%d exchanges, want %d", n, c.exchanges)
	}
}
