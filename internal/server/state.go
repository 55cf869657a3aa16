package server

import (
	"context"
	"net/http"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

const (
	readyWait   = 9500 * time.Millisecond
	doctorLimit = 110 * time.Second
)

func serveKubeconfig(b Backend, w http.ResponseWriter, _ *http.Request) error {
	writeText(w, "application/yaml", string(b.Kubeconfig()))
	return nil
}

func serveTargets(b Backend, w http.ResponseWriter, _ *http.Request) error {
	writeJSON(w, http.StatusOK, map[string][]client.Target{"targets": b.Targets()})
	return nil
}

func serveStatus(b Backend, w http.ResponseWriter, _ *http.Request) error {
	writeJSON(w, http.StatusOK, b.Status())
	return nil
}

func serveDoctor(b Backend, w http.ResponseWriter, r *http.Request) error {
	query, err := parameters(r, "target")
	if err != nil {
		return err
	}
	controller, deadline := http.NewResponseController(w), time.Now().Add(doctorLimit+5*time.Second)
	_, _ = controller.SetReadDeadline(deadline), controller.SetWriteDeadline(deadline)
	ctx, cancel := context.WithTimeout(r.Context(), doctorLimit)
	defer cancel()
	report, err := b.Doctor(ctx, query["target"])
	if err == nil {
		writeJSON(w, http.StatusOK, report)
	}
	return err
}

func serveHealth(_ Backend, w http.ResponseWriter, _ *http.Request) error {
	writeText(w, "text/plain; charset=utf-8", "ok\n")
	return nil
}

func serveReady(b Backend, w http.ResponseWriter, r *http.Request) error {
	var wait time.Duration
	if r.URL.Query().Get("wait") == "true" {
		wait = readyWait
	}
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	if err := b.Ready(ctx); err != nil {
		writeJSON(w, http.StatusServiceUnavailable, fault.From(err))
		return nil
	}
	return serveHealth(b, w, r)
}

func serveMetrics(b Backend, w http.ResponseWriter, r *http.Request) error {
	b.Metrics().ServeHTTP(w, r)
	return nil
}
