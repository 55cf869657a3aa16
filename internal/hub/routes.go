package hub

import (
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/listen"
)

// The routes that need a grant, as the audit log and the metrics name them.
const (
	routeToken   = "token"
	routeTargets = "targets"
	routeProxy   = "proxy"
)

func (h *Hub) publicRoutes() *http.ServeMux {
	mux := h.probes()
	mux.HandleFunc("GET /.well-known/openid-configuration", h.serveMetadata)
	mux.HandleFunc("GET /.well-known/oauth-authorization-server", h.serveMetadata)
	mux.HandleFunc("GET "+keysPath, h.serveKeys)
	mux.Handle("POST "+hubwire.TokenPath, h.guarded(routeToken, serveToken))
	mux.Handle("GET "+hubwire.TargetsPath, h.guarded(routeTargets, serveTargets))
	return mux
}

// metricsRoutes are served at metrics_addr, where no flood of callers can fail a probe.
func (h *Hub) metricsRoutes() *http.ServeMux {
	mux := h.probes()
	mux.Handle("GET /metrics", h.engine.Metrics.Handler())
	return mux
}

func (h *Hub) probes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", listen.ServeHealth)
	mux.HandleFunc("GET /readyz", h.serveReadiness)
	return mux
}

func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !h.isReady() && r.Header.Get("Upgrade") == "" {
		w.Header().Set("Connection", "close") // The caller's next request then finds another replica.
	}
	// The mux would redirect paths with // or . in them, which belong to the service.
	if strings.HasPrefix(r.URL.EscapedPath(), hubwire.ProxyPath) {
		h.guarded(routeProxy, serveProxy)(w, r)
	} else {
		h.mux.ServeHTTP(w, r)
	}
}

// isReady ignores the issuer. While that is down no replica does better, and one that
// answers with the cause is of more use than one that is out of its Service.
func (h *Hub) isReady() bool {
	return !h.draining.Load() && !h.LogOutput.IsStalled() && h.certificate.Load() != noCertificate
}

func (h *Hub) serveReadiness(w http.ResponseWriter, r *http.Request) {
	if !h.isReady() {
		http.Error(w, "stopping, without a certificate, or the log is not being written", http.StatusServiceUnavailable)
		return
	}
	listen.ServeHealth(w, r)
}

// metadata follows RFC 8414.
type metadata struct {
	Issuer        string   `json:"issuer"`
	TokenEndpoint string   `json:"token_endpoint"`
	GrantTypes    []string `json:"grant_types_supported"`
	ClientAuth    []string `json:"token_endpoint_auth_methods_supported"`
	ResponseTypes []string `json:"response_types_supported"`
	KeysURL       string   `json:"jwks_uri"`
	Algorithms    []string `json:"id_token_signing_alg_values_supported"`
}

func (h *Hub) serveMetadata(w http.ResponseWriter, _ *http.Request) {
	url := h.settings().URL
	listen.WriteJSON(w, http.StatusOK, metadata{
		Issuer: url, TokenEndpoint: url + hubwire.TokenPath,
		GrantTypes: []string{hubwire.ExchangeGrant}, ClientAuth: []string{"none"}, ResponseTypes: []string{},
		KeysURL: url + keysPath, Algorithms: []string{signing.Algorithm},
	})
}
