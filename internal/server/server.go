// Package server is the broker's HTTP API: all of it on the socket, and the
// routes without secrets on metrics_addr.
package server

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/listen"
)

// A Caller is who asked for a token, and for what use.
type Caller struct {
	// UID is -1 when unknown.
	UID int
	Via string
}

// A Backend is the running broker.
type Backend interface {
	Token(ctx context.Context, target string, minTTL time.Duration, caller Caller) (client.Token, error)
	Targets() []client.Target
	Kubeconfig() []byte
	Status() client.Status
	Doctor(ctx context.Context, targets []string) (client.Report, error)
	// Ready waits until the broker is ready or ctx ends, and then says why it is not.
	Ready(ctx context.Context) error
	Metrics() http.Handler
}

type route struct {
	pattern string
	// public routes are also served on metrics_addr.
	public bool
	handle func(Backend, http.ResponseWriter, *http.Request) error
}

func routes() []route {
	return []route{
		{"GET /v1/tokens/{target}", false, serveToken},
		{"GET /v1/exec-credential/{target}", false, serveExecCredential},
		{"GET /v1/kubeconfig", false, serveKubeconfig},
		{"GET /v1/targets", false, serveTargets},
		{"GET /v1/status", false, serveStatus},
		{"GET /v1/doctor", false, serveDoctor},
		{"GET /healthz", true, serveHealth},
		{"GET /readyz", true, serveReady},
		{"GET /metrics", true, serveMetrics},
	}
}

// Routes lists the patterns of the socket.
func Routes() []string {
	var patterns []string
	for _, r := range routes() {
		patterns = append(patterns, r.pattern)
	}
	return patterns
}

type uidKey struct{}

// ForSocket serves every route.
func ForSocket(backend Backend) *http.Server {
	server := newServer(backend, true)
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return context.WithValue(ctx, uidKey{}, listen.PeerUID(conn))
	}
	return server
}

// ForMetrics serves the public routes.
func ForMetrics(backend Backend) *http.Server { return newServer(backend, false) }

func newServer(backend Backend, all bool) *http.Server {
	mux := http.NewServeMux()
	for _, route := range routes() {
		if all || route.public {
			mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
				if err := route.handle(backend, w, r); err != nil {
					failure := fault.From(err)
					writeJSON(w, fault.HTTPStatus(failure.Code), failure)
				}
			})
		}
	}
	mux.HandleFunc("/", serveUnknown)
	return &http.Server{
		Handler: mux, MaxHeaderBytes: 128 << 10,
		ReadTimeout: 15 * time.Second, WriteTimeout: 15 * time.Second, IdleTimeout: 30 * time.Second,
	}
}

func serveUnknown(w http.ResponseWriter, r *http.Request) {
	status, message := http.StatusNotFound, "no such route"
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		status, message = http.StatusMethodNotAllowed, "only GET is served"
	}
	writeJSON(w, status, client.Error{Code: client.BadRequest, Message: message, Hint: "docs/socket.md lists the routes"})
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func writeText(w http.ResponseWriter, contentType, body string) {
	w.Header().Set("Content-Type", contentType)
	_, _ = io.WriteString(w, body)
}
