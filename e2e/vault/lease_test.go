package vault_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestARoleWithNoLimitGivesAnHour(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `"token_ttl":0`, `"token_max_ttl":0`)
	token := strings.TrimSpace(w.alone(t, "token", "vault").Output(t))
	holder := harness.API{URL: w.URL, Header: http.Header{"X-Vault-Token": {token}}}
	lease := harness.Decode[struct {
		Data struct {
			TTL     int
			Granted int `json:"creation_ttl"`
		}
	}](t, holder.Call(t, http.MethodGet, "/v1/auth/token/lookup-self", "")).Data
	if lease.TTL > 3600 || lease.Granted != 768*3600 {
		t.Errorf("the token was made for %d s, and has %d s left", lease.Granted, lease.TTL)
	}
}

func TestAPeriodAboveTheMaximumIsRenewed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `"token_ttl":0`, `"token_period":60`, `"token_max_ttl":10`)
	broker := harness.StartBroker(t, "", w.env...)
	await(t, "a renewal after the maximum", func() bool {
		token := w.WantLogins(t, 1)[0]
		return token.Renewed > token.Created+10
	})
	broker.Stop()
	if got := w.issuer.Exchanges("vault"); got != 1 {
		t.Errorf("it took %d exchanges", got)
	}
}

func TestServeRevokesOnQuitAndWithItsLogGone(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	// The reader of the log leaves at once. The shell would start a job with SIGQUIT ignored, so the broker takes its place.
	const script = `mkfifo log; true <log & (wait; "$0" ready --wait=1m && "$0" token vault >/dev/null; kill -QUIT $$) &
exec "$0" serve 2>log`
	serve := w.alone(t)
	serve.Path, serve.Args, serve.Dir = "sh", []string{"-c", script, serve.Path}, harness.TempDir(t)
	serve.Run(t).WantExit(t, 0)
	if got := w.issuer.Exchanges("vault"); got != 1 {
		t.Errorf("it took %d exchanges", got)
	}
	w.WantLogins(t, 0)
}
