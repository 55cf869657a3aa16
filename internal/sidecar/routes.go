package sidecar

import (
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// routes are all served on the socket. Those outside /v1/ hold no secret, and are served on metrics_addr too.
func (s *Sidecar) routes() map[string]http.HandlerFunc {
	return map[string]http.HandlerFunc{
		"GET /v1/tokens/{target}":          s.serveToken,
		"GET /v1/keys/{target}":            s.serveToken,
		"GET /v1/exec-credential/{target}": s.serveExecCredential,
		"GET /v1/kubeconfig":               s.serveKubeconfig,
		"GET /v1/targets":                  s.serveTargets,
		"GET /v1/status":                   s.serveStatus,
		"GET /v1/doctor":                   s.serveDoctor,
		"GET /healthz":                     listen.ServeHealth,
		"GET /readyz":                      s.serveReady,
		"GET /metrics":                     s.serveMetrics,
	}
}

// Routes lists the patterns of the socket.
func Routes() []string { return slices.Sorted(maps.Keys(new(Sidecar).routes())) }

func (s *Sidecar) newServer(onSocket bool) *http.Server {
	mux := http.NewServeMux()
	for pattern, handle := range s.routes() {
		if !onSocket && strings.Contains(pattern, " /v1/") {
			continue
		}
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			isProbe := pattern == "GET /healthz" || pattern == "GET /readyz"
			if isProbe || !refuse(w, s.awaitTargets()) {
				handle(w, r)
			}
		})
	}
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) {
		listen.WriteJSON(w, http.StatusNotFound, fault.Usage("no such route", "docs/socket.md lists the routes"))
	})
	return &http.Server{
		Handler:     mux,
		ReadTimeout: 15 * time.Second, IdleTimeout: 30 * time.Second,
		// No reply takes longer than doctor's.
		WriteTimeout: budget.Doctor + budget.Wait,
	}
}

// refuse answers with err, if there is one, and reports whether it did.
func refuse(w http.ResponseWriter, err error) bool {
	if err != nil {
		failure := fault.From(err)
		listen.WriteJSON(w, fault.HTTPStatus(failure.Code), failure)
	}
	return err != nil
}

func (s *Sidecar) serveKubeconfig(w http.ResponseWriter, _ *http.Request) {
	writeText(w, "application/yaml", s.setUp.Load().kubeconfig)
}

func (s *Sidecar) serveTargets(w http.ResponseWriter, r *http.Request) {
	targets, err := target.Choose(s.setUp.Load().targets, r.URL.Query()["target"]...)
	if !refuse(w, err) {
		listen.WriteJSON(w, http.StatusOK, map[string][]client.Target{"targets": targets})
	}
}

func (s *Sidecar) serveStatus(w http.ResponseWriter, _ *http.Request) {
	status := client.Status{Version: s.Version, Ready: s.isReady.Load(), Targets: s.engine.Status()}
	if c := s.engine.Config; c.HubCaller != "" {
		status.Hub, status.Caller = c.Shared.Exchange.IssuerURL, c.HubCaller
	}
	for i, t := range status.Targets {
		if p := s.proxies[t.Name]; p != nil {
			status.Targets[i].Proxy = p.url()
		}
	}
	listen.WriteJSON(w, http.StatusOK, status)
}

func (s *Sidecar) serveDoctor(w http.ResponseWriter, r *http.Request) {
	if refuse(w, parseQuery(r, "target")) {
		return
	}
	report, err := s.engine.Doctor(r.Context(), r.Form["target"]...)
	if !refuse(w, err) {
		listen.WriteJSON(w, http.StatusOK, report)
	}
}

func (s *Sidecar) serveReady(w http.ResponseWriter, r *http.Request) {
	var wait time.Duration
	if r.FormValue("wait") == "true" {
		wait = budget.Wait
	}
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	if err := s.Ready(ctx); err != nil {
		listen.WriteJSON(w, http.StatusServiceUnavailable, fault.From(err))
		return
	}
	listen.ServeHealth(w, r)
}

func (s *Sidecar) serveMetrics(w http.ResponseWriter, r *http.Request) {
	s.engine.Metrics.Handler().ServeHTTP(w, r)
}

func writeText(w http.ResponseWriter, contentType, body string) {
	w.Header().Set("Content-Type", contentType)
	_, _ = io.WriteString(w, body)
}
