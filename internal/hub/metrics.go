package hub

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// metrics are the hub's own, beside the engine's. Every label comes from the
// settings or a fixed set, never from a caller.
type metrics struct {
	registry          *prometheus.Registry
	requests          *prometheus.CounterVec
	settingsValid     prometheus.Gauge
	certificateExpiry prometheus.Gauge
}

func newMetrics() *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "tokenbroker_hub_requests_total", Help: "Requests that need a grant, by result.",
		}, []string{"route", "caller", "target", "result"}),
		settingsValid: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "tokenbroker_hub_settings_valid", Help: "0 while the settings or the certificate on disk are bad, and the last good ones serve.",
		}),
		certificateExpiry: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "tokenbroker_hub_certificate_expiry_timestamp_seconds", Help: "When the certificate that the hub serves expires.",
		}),
	}
	m.registry.MustRegister(m.requests, m.settingsValid, m.certificateExpiry)
	m.settingsValid.Set(1)
	return m
}

func (h *Hub) serveMetrics(w http.ResponseWriter, r *http.Request) {
	both := prometheus.Gatherers{h.metrics.registry, h.state.Load().targets.engine.Metrics.Registry}
	promhttp.HandlerFor(both, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
}
