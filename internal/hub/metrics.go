package hub

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
)

// metrics are the hub's own, beside the engine's. Every label comes from the
// settings or a fixed set, never from a caller.
type metrics struct {
	promauto.Factory
	requests *prometheus.CounterVec
	lastUse  *prometheus.GaugeVec
}

func (h *Hub) newMetrics() (m metrics) {
	m.Factory = promauto.With(h.engine.Metrics.Registry)
	m.requests = m.NewCounterVec(prometheus.CounterOpts{
		Name: "tokenbroker_hub_requests_total", Help: "Requests that need a grant, by result.",
	}, []string{"route", "caller", "target", "account", "result"})
	m.lastUse = m.NewGaugeVec(prometheus.GaugeOpts{
		Name: "tokenbroker_hub_last_use_timestamp_seconds", Help: "When a grant last gave a target.",
	}, []string{"grant", "account", "target"})
	m.showHealth("tokenbroker_hub_settings_valid",
		"0 while a grant, the settings or the certificate on disk is bad.",
		func() bool { return h.settingsProblem() != nil })
	m.showTime("tokenbroker_hub_certificate_expiry_timestamp_seconds",
		"When the certificate that the hub serves expires.",
		func() time.Time { return h.certificate.Load().Leaf.NotAfter })
	return m
}

// measureState adds the metrics that only a hub with a state has.
func (h *Hub) measureState() {
	h.metrics.showHealth("tokenbroker_hub_state_readable",
		"0 while the hub cannot read its state or save its next keys, and serves from memory.", h.missesState.Load)
	h.metrics.showTime("tokenbroker_keeper_token_expiry_timestamp_seconds",
		"When the keeper's saved API token expires, or 0 if there is none.",
		h.keeperExpiry)
	h.metrics.showTime("tokenbroker_hub_next_signing_key_timestamp_seconds",
		"When a new signing key is due, or 0 if there is no key yet.",
		func() time.Time { return signing.NextRotation(h.saved()) })
	h.metrics.showTime("tokenbroker_hub_authority_expiry_timestamp_seconds",
		"When the hub's own CA expires, or 0 if it uses none.",
		func() time.Time { return h.certificate.Load().authorityEnd })
}

func (m metrics) showHealth(name, help string, isFailing func() bool) {
	m.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
		if isFailing() {
			return 0
		}
		return 1
	})
}

func (m metrics) showTime(name, help string, moment func() time.Time) {
	m.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 {
		return float64(max(moment().Unix(), 0))
	})
}
