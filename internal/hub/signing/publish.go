package signing

import (
	"context"
	"net/http"
	"net/url"

	"github.com/tokenbroker/tokenbroker/internal/cluster"
)

// ConfigMap holds the hub's CA in each namespace. The chart makes it, and lets the hub patch it.
const ConfigMap = "tokenbroker-hub-ca"

// Publish copies the hub's CA to the namespaces, and returns those where that failed.
// It never reads a copy, so a root can spoil only its own, and only until the next call.
func Publish(ctx context.Context, own *cluster.Cluster, roots string, namespaces []string) (failed []string) {
	patch := map[string]map[string]string{"data": {"ca.crt": roots}}
	for _, namespace := range namespaces {
		path := "/api/v1/namespaces/" + url.PathEscape(namespace) + "/configmaps/" + ConfigMap
		if own.Call(ctx, http.MethodPatch, path, patch, &struct{}{}) != nil {
			failed = append(failed, namespace)
		}
	}
	return failed
}
