package sidecar

import (
	"context"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/listen"
)

// A handler serves a route, or returns the failure to send.
type handler func(*Sidecar, http.ResponseWriter, *http.Request) error

// routes are all served on the socket. Those outside /v1/ hold no secret, and are served on metrics_addr too.
func routes() map[string]handler {
	return map[string]handler{
		"GET /v1/tokens/{target}":          (*Sidecar).serveToken,
		"GET /v1/keys/{target}":            (*Sidecar).serveToken,
		"GET /v1/exec-credential/{target}": (*Sidecar).serveExecCredential,
		"GET /v1/kubeconfig":               (*Sidecar).serveKubeconfig,
		"GET /v1/targets":                  (*Sidecar).serveTargets,
		"GET /v1/status":                   (*Sidecar).serveStatus,
		"GET /v1/doctor":                   (*Sidecar).serveDoctor,
		"GET /healthz":                     (*Sidecar).serveHealth,
		"GET /readyz":                      (*Sidecar).serveReady,
		"GET /metrics":                     (*Sidecar).serveMetrics,
	}
}

// Routes lists the patterns of the socket.
func Routes() []string { return slices.Sorted(maps.Keys(routes())) }

type uidKey struct{}

func (s *Sidecar) newServer(onSocket bool) *http.Server {
	mux := http.NewServeMux()
	for pattern, handle := range routes() {
		isProbe := strings.HasSuffix(pattern, "/healthz") || strings.HasSuffix(pattern, "/readyz")
		if onSocket || !strings.Contains(pattern, " /v1/") {
			mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
				var err error
				if !isProbe {
					err = s.awaitTargets()
				}
				if err == nil {
					err = handle(s, w, r)
				}
				if err != nil {
					failure := fault.From(err)
					listen.WriteJSON(w, fault.HTTPStatus(failure.Code), failure)
				}
			})
		}
	}
	mux.HandleFunc("/", serveUnknown)
	return &http.Server{
		Handler:     mux,
		ReadTimeout: 15 * time.Second, WriteTimeout: 15 * time.Second, IdleTimeout: 30 * time.Second,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, uidKey{}, listen.PeerUID(conn))
		},
	}
}

func (s *Sidecar) serveKubeconfig(w http.ResponseWriter, _ *http.Request) error {
	writeText(w, "application/yaml", string(s.publishSetUp(s.engine.Config.Targets).kubeconfig))
	return nil
}

func (s *Sidecar) serveTargets(w http.ResponseWriter, r *http.Request) error {
	targets := s.publishSetUp(s.engine.Config.Targets).targets
	if name := r.URL.Query().Get("target"); name != "" {
		i := slices.IndexFunc(targets, func(t client.Target) bool { return t.Name == name })
		if i < 0 {
			return fault.NoSuchTarget(name, s.engine.Config.Names())
		}
		targets = targets[i : i+1]
	}
	listen.WriteJSON(w, http.StatusOK, map[string][]client.Target{"targets": targets})
	return nil
}

func (s *Sidecar) serveStatus(w http.ResponseWriter, _ *http.Request) error {
	status := client.Status{Version: s.Version, Ready: s.isReady.Load(), Targets: s.engine.Status()}
	if c := s.engine.Config; c.HubCaller != "" {
		status.Hub, status.Caller = c.Shared.Exchange.IssuerURL, c.HubCaller
	}
	for i, target := range status.Targets {
		if p := s.proxies[target.Name]; p != nil {
			status.Targets[i].Proxy = p.url()
		}
	}
	listen.WriteJSON(w, http.StatusOK, status)
	return nil
}

func (s *Sidecar) serveDoctor(w http.ResponseWriter, r *http.Request) error {
	query, err := parameters(r, "target")
	if err != nil {
		return err
	}
	controller, deadline := http.NewResponseController(w), time.Now().Add(budget.Doctor+budget.Wait)
	_, _ = controller.SetReadDeadline(deadline), controller.SetWriteDeadline(deadline)
	ctx, cancel := context.WithTimeout(r.Context(), budget.Doctor)
	defer cancel()
	report, err := s.engine.Doctor(ctx, query["target"]...)
	if err == nil {
		listen.WriteJSON(w, http.StatusOK, report)
	}
	return err
}

func (s *Sidecar) serveHealth(w http.ResponseWriter, _ *http.Request) error {
	writeText(w, "text/plain; charset=utf-8", "ok\n")
	return nil
}

func (s *Sidecar) serveReady(w http.ResponseWriter, r *http.Request) error {
	var wait time.Duration
	if r.URL.Query().Get("wait") == "true" {
		wait = budget.Wait
	}
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	if err := s.Ready(ctx); err != nil {
		listen.WriteJSON(w, http.StatusServiceUnavailable, fault.From(err))
		return nil
	}
	return s.serveHealth(w, r)
}

func (s *Sidecar) serveMetrics(w http.ResponseWriter, r *http.Request) error {
	s.engine.Metrics.Handler().ServeHTTP(w, r)
	return nil
}

func serveUnknown(w http.ResponseWriter, r *http.Request) {
	status, message := http.StatusNotFound, "no such route"
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		status, message = http.StatusMethodNotAllowed, "only GET is served"
	}
	listen.WriteJSON(w, status, fault.Usage(message, "docs/socket.md lists the routes"))
}

func writeText(w http.ResponseWriter, contentType, body string) {
	w.Header().Set("Content-Type", contentType)
	_, _ = io.WriteString(w, body)
}
