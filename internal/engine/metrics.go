package engine

import (
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Metrics belong to one engine. Every label comes from the settings or a fixed
// set, never from a caller.
type Metrics struct {
	Exchanges        *prometheus.CounterVec
	ExchangeDuration *prometheus.HistogramVec
	TokensServed     *prometheus.CounterVec
	proxyRequests    *prometheus.CounterVec

	// Registry is where a host adds metrics of its own.
	Registry *prometheus.Registry
}

func (e *Engine) newMetrics() *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.CollectorFunc(e.collectGauges))
	with := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return with.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	return &Metrics{
		Registry:  registry,
		Exchanges: counter("tokenbroker_exchanges_total", "Attempts to exchange, by result.", "target", "result"),
		ExchangeDuration: with.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "tokenbroker_exchange_duration_seconds",
			Help:    "Time for an attempt, discovery and verification included.",
			Buckets: []float64{.01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10},
		}, []string{"target"}),
		TokensServed: counter("tokenbroker_tokens_served_total",
			"Tokens handed out, by way of delivery.", "target", "via"),
		proxyRequests: counter("tokenbroker_proxy_requests_total",
			"Requests to a proxy, by HTTP status.", "target", "code"),
	}
}

// collectGauges reads the targets at each scrape, so no gauge can fall behind or outlive its target.
func (e *Engine) collectGauges(out chan<- prometheus.Metric) {
	gauge := func(name, help, label, labelValue string, value float64) {
		description := prometheus.NewDesc(name, help, []string{label}, nil)
		out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labelValue)
	}
	gauge("tokenbroker_build_info", "Always 1.", "version", e.Version, 1)
	for _, t := range e.all() {
		var expiry float64
		if token := t.renewer.State().Token; token.Value.Reveal() != "" {
			expiry = timestamp(token.ExpiresAt)
		}
		gauge("tokenbroker_token_expiry_timestamp_seconds",
			"When the token expires: 0 without one, +Inf for a static one.", "target", t.ID(), expiry)
		// An alert looks back over pods that are gone, so a token that never expires needs a series too.
		if info, isAPIToken := t.apiToken(); isAPIToken {
			gauge("tokenbroker_api_token_expiry_timestamp_seconds",
				"When the Kanidm API token expires: +Inf if it does not say.", "target", t.ID(), timestamp(info.Expiry))
		}
	}
}

// CountProxied counts one request. A status has three digits, which bounds the labels.
func (m *Metrics) CountProxied(target string, status int) {
	m.proxyRequests.WithLabelValues(target, strconv.Itoa(status)).Inc()
}

// Handler serves the metrics. They are too few to be worth a compressor's memory.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.Registry, promhttp.HandlerOpts{DisableCompression: true})
}

// timestamp is an expiry as a gauge shows it.
func timestamp(expiry time.Time) float64 {
	if expiry.IsZero() {
		return math.Inf(1)
	}
	return float64(expiry.Unix())
}
