package signing

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/cluster"
)

// ConfigMap holds the hub's CA in each namespace. The chart makes it, and lets the hub patch it.
const ConfigMap = "tokenbroker-hub-ca"

// A Publisher copies the hub's CA to namespaces. It never reads a copy, so a root can spoil only its own,
// and only for a minute. Its calls must not overlap.
type Publisher struct {
	Cluster *cluster.Cluster

	roots   string
	written map[string]time.Time
}

// Publish writes the copies that are due, and returns the namespaces where that failed.
func (p *Publisher) Publish(ctx context.Context, roots string, namespaces []string) (failed []string) {
	if roots != p.roots {
		p.roots, p.written = roots, map[string]time.Time{}
	}
	for _, namespace := range namespaces {
		if time.Since(p.written[namespace]) < time.Minute {
			continue
		}
		path := "/api/v1/namespaces/" + url.PathEscape(namespace) + "/configmaps/" + ConfigMap
		patch := map[string]map[string]string{"data": {"ca.crt": roots}}
		if p.Cluster.Call(ctx, http.MethodPatch, path, patch, &struct{}{}) == nil {
			p.written[namespace] = time.Now()
		} else {
			failed = append(failed, namespace)
		}
	}
	return failed
}
