package sidecar

import (
	"time"

	"github.com/tokenbroker/tokenbroker/internal/listen"
)

// These limits can all be reached at once within the memory limit of the shipped
// manifests. docs/proxy.md states them, and e2e/proxy checks them in a cgroup.
const (
	maxProxyRequests = 160
	// A runner's pod is deleted with one second of grace.
	stopGrace = 300 * time.Millisecond
	patience  = 250 * time.Millisecond
)

var (
	socketLimits  = listen.Limits{Proven: 512, HeaderBytes: 128 << 10, StopGrace: stopGrace}
	metricsLimits = listen.Limits{Unproven: 32, Patience: patience, HeaderBytes: 16 << 10, StopGrace: stopGrace}
	// There are more connections than requests, so that idle ones leave room. All proxies share both limits.
	proxyLimits = listen.Limits{
		Proven: 192, Unproven: 128, Patience: patience, HeaderBytes: 32 << 10, StopGrace: stopGrace,
	}
)
