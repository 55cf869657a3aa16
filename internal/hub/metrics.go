package hub

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics are the hub's own, beside the engine's. Every label comes from the
// settings or a fixed set, never from a caller.
type metrics struct {
	requests                         *prometheus.CounterVec
	lastUse                          *prometheus.GaugeVec
	settingsValid, certificateExpiry prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) metrics {
	with := promauto.With(registry)
	return metrics{
		requests: with.NewCounterVec(prometheus.CounterOpts{
			Name: "tokenbroker_hub_requests_total", Help: "Requests that need a grant, by result.",
		}, []string{"route", "caller", "target", "account", "result"}),
		lastUse: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "tokenbroker_hub_last_use_timestamp_seconds", Help: "When a grant last gave a target.",
		}, []string{"grant", "account", "target"}),
		settingsValid: with.NewGauge(prometheus.GaugeOpts{
			Name: "tokenbroker_hub_settings_valid",
			Help: "0 while a grant, the settings or the certificate on disk is bad.",
		}),
		certificateExpiry: with.NewGauge(prometheus.GaugeOpts{
			Name: "tokenbroker_hub_certificate_expiry_timestamp_seconds",
			Help: "When the certificate that the hub serves expires.",
		}),
	}
}
