// Package hub serves tokens over HTTPS to pods and CI jobs that hold no secret.
// A caller proves who it is with its platform's token, the grants say what it
// may have, and one exchange for each target serves all callers.
package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/listen"
)

// These limits keep a hub within 64 MiB.
var (
	callerLimits  = listen.Limits{Proven: 512, Unproven: 256, Patience: 2 * time.Second, HeaderBytes: 32 << 10, StopGrace: 20 * time.Second}
	metricsLimits = listen.Limits{Unproven: 32, Patience: time.Second, HeaderBytes: 8 << 10, StopGrace: time.Second}
)

const (
	maxProxied = 256
	// readLimit and writeLimit hold for every request but a granted one to the proxy.
	readLimit, writeLimit = 5 * time.Second, 15 * time.Second
	// idleLimit is longer than the minute after which most gateways drop a connection themselves.
	idleLimit = 90 * time.Second
	// This many refusals of strangers are logged in a second.
	refusalRate, refusalBurst = 20, 200
)

// Options set up a Hub.
type Options struct {
	// Config must have a Hub.
	Config *config.Config
	// Load reads the settings anew, once Config.File has changed.
	Load    func() (*config.Config, error)
	Log     *slog.Logger
	Version string
}

// A Hub is a running server.
type Hub struct {
	Options
	// Addr and MetricsAddr are where it listens. MetricsAddr may be empty.
	Addr, MetricsAddr string

	state       atomic.Pointer[state]
	certificate atomic.Pointer[tls.Certificate]
	draining    atomic.Bool
	reloads     chan chan<- error

	mux     *http.ServeMux
	metrics *metrics
	proxied atomic.Int32
	// Anyone can send junk, and on a public CI system anyone can get a real token.
	// Each has its own limit, so that the first cannot hide the second.
	unverifiedRefusals, ungrantedRefusals *rate.Limiter

	// ctx outlasts the listeners, because the last requests still need tokens.
	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	done  chan struct{}
	err   error
}

// Start listens and returns. The hub calls no other server until a caller comes.
// Once ctx ends, it lets the requests under way finish and stops.
func Start(ctx context.Context, options Options) (*Hub, error) {
	h, err := newHub(ctx, options)
	if err != nil {
		return nil, err
	}
	var listeners []net.Listener
	if err = h.loadCertificate(); err == nil {
		listeners, err = h.listen(ctx)
	}
	if err != nil {
		h.close()
		return nil, err
	}
	h.tasks.Go(h.watch)
	go h.serve(ctx, listeners)
	// Like the audit lines that follow it, this is written whatever the log's level.
	line := slog.NewRecord(time.Now(), slog.LevelInfo, "ready", 0)
	line.Add("url", h.Config.Hub.URL, "address", h.Addr, "metrics_address", h.MetricsAddr, "version", h.Version)
	_ = h.Log.Handler().Handle(ctx, line)
	return h, nil
}

// newHub is the handler without its listeners. The caller must close it.
func newHub(ctx context.Context, options Options) (*Hub, error) {
	h := &Hub{
		Options: options, metrics: newMetrics(),
		unverifiedRefusals: rate.NewLimiter(refusalRate, refusalBurst), ungrantedRefusals: rate.NewLimiter(refusalRate, refusalBurst),
		reloads: make(chan chan<- error), done: make(chan struct{}),
	}
	h.mux = h.publicRoutes().mux()
	h.ctx, h.stop = context.WithCancel(context.WithoutCancel(ctx))
	if err := h.apply(options.Config); err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

func (h *Hub) close() {
	h.stop()
	h.tasks.Wait()
}

// listen returns the callers' listener, followed by that of the metrics if there is one.
func (h *Hub) listen(ctx context.Context) ([]net.Listener, error) {
	bind := func(setting, address string) (net.Listener, error) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
		if err != nil {
			return nil, fault.Usage("cannot listen on "+setting+": "+err.Error(), "stop what uses that port, or choose another")
		}
		return listener, nil
	}
	public, err := bind("hub.listen", h.Config.Hub.Listen)
	if err != nil {
		return nil, err
	}
	if h.Addr = public.Addr().String(); h.Config.MetricsAddr == "" {
		return []net.Listener{public}, nil
	}
	metrics, err := bind("metrics_addr", h.Config.MetricsAddr)
	if err != nil {
		_ = public.Close()
		return nil, err
	}
	h.MetricsAddr = metrics.Addr().String()
	return []net.Listener{public, metrics}, nil
}

func (h *Hub) serve(ctx context.Context, listeners []net.Listener) {
	defer close(h.done)
	ctx, stopServing := context.WithCancel(ctx)
	defer stopServing()
	newServer := func(handler http.Handler) *http.Server {
		return &http.Server{Handler: handler, ReadTimeout: readLimit, WriteTimeout: writeLimit, IdleTimeout: idleLimit}
	}
	var metricsErr error
	for _, listener := range listeners[1:] {
		h.tasks.Go(func() {
			defer stopServing()
			metricsErr = listen.NewGate(metricsLimits).Serve(h.ctx, newServer(h.metricsRoutes().mux()), listener, h.Log)
		})
	}
	server := newServer(h)
	server.TLSConfig = &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return h.certificate.Load(), nil },
	}
	err := listen.NewGate(callerLimits).Serve(ctx, server, listeners[0], h.Log)
	h.close()
	h.err = errors.Join(err, metricsErr)
}

// Drain makes the hub unready and has callers dial anew, while it goes on serving.
func (h *Hub) Drain() { h.draining.Store(true) }

// Wait returns once the hub has stopped, with the error of a listener that failed.
func (h *Hub) Wait() error {
	<-h.done
	return h.err
}
