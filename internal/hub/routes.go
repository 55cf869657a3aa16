package hub

import (
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/listen"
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
	if h.draining.Load() && r.Header.Get("Upgrade") == "" {
		w.Header().Set("Connection", "close") // The caller's next request then finds another replica.
	}
	// The mux would redirect paths with // or . in them, which belong to the service.
	if path, ok := strings.CutPrefix(r.URL.Path, hubwire.ProxyPath); ok {
		target, _, _ := strings.Cut(path, "/")
		h.serveProxy(w, r, target)
		return
	}
	h.mux.ServeHTTP(w, r)
}

func serveHealth(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }

// serveReadiness ignores the issuer. While that is down, a hub that answers with
// the cause is of more use than one that is out of its Service.
func (h *Hub) serveReadiness(w http.ResponseWriter, r *http.Request) {
	if h.draining.Load() {
		http.Error(w, "stopping", http.StatusServiceUnavailable)
		return
	}
	serveHealth(w, r)
}

// serveMetadata follows RFC 8414. There is no jwks_uri, since the hub signs nothing.
func (h *Hub) serveMetadata(w http.ResponseWriter, _ *http.Request) {
	url := h.state.Load().config.Hub.URL
	writeJSON(w, http.StatusOK, struct {
		Issuer        string   `json:"issuer"`
		TokenEndpoint string   `json:"token_endpoint"`
		GrantTypes    []string `json:"grant_types_supported"`
		ClientAuth    []string `json:"token_endpoint_auth_methods_supported"`
		ResponseTypes []string `json:"response_types_supported"`
	}{url, url + hubwire.TokenPath, []string{exchangeGrant}, []string{"none"}, []string{}})
}

// serveTargets tells a caller's broker what to serve. It causes no exchange.
func (h *Hub) serveTargets(w http.ResponseWriter, r *http.Request) {
	v := h.newVisit(w, r, routeTargets)
	ctx, cancel := context.WithTimeout(r.Context(), answerLimit)
	defer cancel()
	refused := v.verify(ctx, bearer(r))
	if refused == nil && len(v.granted) == 0 {
		refused = deny("no grant gives anything to these claims")
	}
	if refused != nil {
		v.refuse(refused)
		return
	}
	v.keepConnection()
	reply := hubwire.Targets{Caller: v.identity.Caller + " " + v.identity.Subject}
	for _, target := range v.config.Targets {
		if slices.Contains(v.granted, target.Name) {
			reply.Targets = append(reply.Targets, v.targets.describe(ctx, target))
		}
	}
	v.record("granted", granted, "")
	writeJSON(w, http.StatusOK, reply)
}

func bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// keepConnection protects the connection of a caller with a grant from being
// closed for a stranger's. If there is no room, the caller still gets this reply.
func (v *visit) keepConnection() {
	if listen.Prove(v.r) != nil {
		v.w.Header().Set("Connection", "close")
	}
}
