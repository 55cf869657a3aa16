package hub

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// The routes that need a grant, as the audit log and the metrics name them.
const (
	routeToken   = "token"
	routeTargets = "targets"
	routeProxy   = "proxy"
)

type routes map[string]http.HandlerFunc

func (h *Hub) publicRoutes() routes {
	return routes{
		"GET /.well-known/openid-configuration":       h.serveMetadata,
		"GET /.well-known/oauth-authorization-server": h.serveMetadata,
		"POST " + hubwire.TokenPath:                   h.serveToken,
		"GET " + hubwire.TargetsPath:                  h.serveTargets,
		"GET " + keysPath:                             h.serveKeys,
		"GET /healthz":                                serveHealth,
		"GET /readyz":                                 h.serveReadiness,
	}
}

// metricsRoutes are served at metrics_addr, where no flood of callers can fail a probe.
func (h *Hub) metricsRoutes() routes {
	return routes{"GET /metrics": h.serveMetrics, "GET /healthz": serveHealth, "GET /readyz": h.serveReadiness}
}

func (r routes) mux() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, handler := range r {
		mux.Handle(pattern, handler)
	}
	return mux
}

// Routes lists what the hub serves, at either address.
func Routes() []string {
	all := new(Hub).publicRoutes()
	maps.Copy(all, new(Hub).metricsRoutes())
	return append(slices.Sorted(maps.Keys(all)), hubwire.ProxyPath+"{target}/...")
}

func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !h.isReady() && r.Header.Get("Upgrade") == "" {
		w.Header().Set("Connection", "close") // The caller's next request then finds another replica.
	}
	// The mux would redirect paths with // or . in them, which belong to the service.
	if path, ok := strings.CutPrefix(cmp.Or(r.URL.RawPath, r.URL.Path), hubwire.ProxyPath); ok {
		target, _, _ := strings.Cut(path, "/")
		h.serveProxy(w, r, target)
		return
	}
	h.mux.ServeHTTP(w, r)
}

// isReady ignores the issuer. While that is down no replica does better, and one that
// answers with the cause is of more use than one that is out of its Service.
func (h *Hub) isReady() bool {
	return !h.draining.Load() && !h.LogOutput.IsStalled() && h.certificate.Load() != nil
}

func serveHealth(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }

func (h *Hub) serveReadiness(w http.ResponseWriter, r *http.Request) {
	if !h.isReady() {
		http.Error(w, "stopping, without a certificate, or the log is not being written", http.StatusServiceUnavailable)
		return
	}
	serveHealth(w, r)
}

func (h *Hub) serveMetrics(w http.ResponseWriter, r *http.Request) {
	h.engine.Metrics.Handler().ServeHTTP(w, r)
}

// metadata follows RFC 8414.
type metadata struct {
	Issuer        string   `json:"issuer"`
	TokenEndpoint string   `json:"token_endpoint"`
	GrantTypes    []string `json:"grant_types_supported"`
	ClientAuth    []string `json:"token_endpoint_auth_methods_supported"`
	ResponseTypes []string `json:"response_types_supported"`
	// Only a hub with a signed target has these.
	KeysURL    string   `json:"jwks_uri,omitempty"`
	Algorithms []string `json:"id_token_signing_alg_values_supported,omitempty"`
}

func (h *Hub) serveMetadata(w http.ResponseWriter, _ *http.Request) {
	settings := h.snapshot().config
	url := settings.Hub.URL
	reply := metadata{
		Issuer: url, TokenEndpoint: url + hubwire.TokenPath,
		GrantTypes: []string{hubwire.ExchangeGrant}, ClientAuth: []string{"none"}, ResponseTypes: []string{},
	}
	if slices.ContainsFunc(settings.Targets, func(t target.Spec) bool { return t.Credential.Kind == target.Signed }) {
		reply.KeysURL, reply.Algorithms = url+keysPath, []string{signing.Algorithm}
	}
	listen.WriteJSON(w, http.StatusOK, reply)
}
