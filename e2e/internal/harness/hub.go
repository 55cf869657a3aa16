package harness

import (
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/hubtest"
)

// StartHub runs `tokenbroker hub` on a site's settings, and returns once it listens.
func StartHub(t testing.TB, site *hubtest.Site, env ...string) *Process {
	t.Helper()
	hub := Command{Path: Tokenbroker(t), Args: []string{"hub", "--config", site.File}, Env: env}.Start(t)
	hub.AwaitLog(t, `"msg":"ready"`)
	return hub
}
