package harness

import (
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// AsPod is the cluster as a pod of that ServiceAccount reaches it. The account is created if it is missing.
func (c *Cluster) AsPod(t testing.TB, namespace, account string) *cluster.Cluster {
	t.Helper()
	return &cluster.Cluster{
		URL: c.URL, Namespace: namespace, TokenFile: TempFile(t, "token", c.ServiceAccountToken(t, namespace, account)),
		Transport: transport.NewPool(transport.Route{CAFile: c.CAFile}, nil),
	}
}
