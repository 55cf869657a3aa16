package harness

import (
	"crypto"
	"crypto/tls"
	"path/filepath"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// StartHub runs `tokenbroker hub` on a site's settings, and returns once it listens.
func StartHub(t testing.TB, site *hubtest.Site, env ...string) *Process {
	t.Helper()
	hub := Command{Path: Tokenbroker(t), Args: []string{"hub", "--config", site.File}, Env: env}.Start(t)
	hub.AwaitLog(t, `"msg":"ready"`)
	return hub
}

// ServiceAccountKey signs the ServiceAccount tokens of a cluster from StartCluster.
func (c *Cluster) ServiceAccountKey(t testing.TB) crypto.PrivateKey {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(c.CAFile, filepath.Join(filepath.Dir(c.auditLog), "key.pem"))
	testkit.Check(t, err)
	return pair.PrivateKey
}
