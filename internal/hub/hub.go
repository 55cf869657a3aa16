// Package hub serves tokens over HTTPS to pods and CI jobs that hold no secret.
// A caller proves who it is with its platform's token, and the grants say what it
// may have. All callers of one target and account share one exchange.
package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hub/keeper"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// Options set up a Hub.
type Options struct {
	// Load reads the settings anew, once their file has changed.
	Load func() (*config.Config, error)
	Log  *slog.Logger
	// LogOutput is where Log writes. It may be nil if that never fails or stalls.
	LogOutput *process.LogWriter
	Version   string
	// Transport, if set, replaces the network on the way to the issuer and to the callers' platforms.
	Transport http.RoundTripper
	// Cluster is the API server of the hub's pod, or nil.
	Cluster *cluster.Cluster
	// Dir, if set, gets the socket for status and doctor.
	Dir files.Dir
}

// A Hub is a running server.
type Hub struct {
	Options
	// Addr and MetricsAddr are where it listens. MetricsAddr may be empty.
	Addr, MetricsAddr string

	// engine holds the tokens for as long as the hub runs.
	engine *engine.Engine
	// state and keeper are nil without hub.state.
	state  *state.State
	keeper *keeper.Keeper
	// missesState is whether the last try to read the state, and to save the keys that were due, failed.
	missesState atomic.Bool
	// applying makes a change of the engine's targets and of current look like one step.
	applying sync.RWMutex
	current  *snapshot
	// reloading keeps reloads from overlapping, and loadFailure is what the last one failed with.
	reloading   sync.Mutex
	loadFailure atomic.Pointer[error]
	// isCurrent means that the last load was of the files as watchFiles last saw them.
	isCurrent   atomic.Bool
	certificate atomic.Pointer[certificate]

	draining atomic.Bool
	mux      *http.ServeMux
	metrics  metrics

	proxied, answering, pausing *shares
	// Anyone can send junk, and on a public CI system anyone can get a real token. The refusals
	// of each have their own limit, so that the first cannot hide the second.
	unverified, ungranted *rate.Limiter

	// ctx outlasts the listeners, because the last requests still need tokens.
	ctx   context.Context
	stop  context.CancelFunc
	tasks errgroup.Group
}

// Start listens and returns. The settings must have a hub section. Once ctx
// ends, the hub lets the requests under way finish and stops.
func Start(ctx context.Context, settings *config.Config, options Options) (*Hub, error) {
	h, err := newHub(ctx, settings, options)
	if err == nil {
		err = h.listen(ctx, settings)
	}
	if err != nil {
		h.stop()
		return nil, cmp.Or(err, h.Wait())
	}
	h.watchFiles()
	h.every(time.Minute, func() { h.publishCA(h.ctx) })
	h.openSocket()
	_ = h.logAlways("ready", "url", settings.Hub.URL, "address", h.Addr, "metrics_address", h.MetricsAddr,
		"version", h.Version)
	return h, nil
}

// newHub is the handler without its listeners. The caller must stop it, even after an error.
func newHub(ctx context.Context, settings *config.Config, options Options) (*Hub, error) {
	h := &Hub{
		Options: options, current: new(snapshot),
		proxied: newShares(maxProxied), answering: newShares(maxAnswering), pausing: newShares(maxPausing),
		unverified: rate.NewLimiter(refusalRate, refusalBurst), ungranted: rate.NewLimiter(refusalRate, refusalBurst),
	}
	h.certificate.Store(noCertificate)
	h.ctx, h.stop = context.WithCancel(context.WithoutCancel(ctx))
	// With no targets it cannot fail. It gets them from apply.
	h.engine, _ = engine.New(engine.Options{
		Config: new(config.Config), Sources: &source.Factory{Transport: h.Transport, Sign: h.sign},
		Log: h.Log, Version: h.Version, OnDemand: true,
	})
	h.mux, h.metrics = h.publicRoutes(), h.newMetrics()
	if err := h.apply(settings); err != nil {
		return h, err
	}
	// A replica that restarts after a bad edit must serve as the others do, if there is anything to serve.
	if err := h.report(nil); err != nil && settings.Hub.Policy.Grants() == nil {
		return h, err
	}
	h.run(h.engine.Run)
	if h.state != nil {
		refresh := func() { _ = h.refreshState(h.ctx) } // It logs a failure itself.
		// The first try comes before the hub is ready, so that it has its keys if it can.
		refresh()
		h.every(state.PollInterval, refresh)
		h.run(h.keeper.Run)
	}
	return h, h.loadCertificate()
}

// run starts a task that lasts as long as the hub.
func (h *Hub) run(task func(context.Context)) {
	h.tasks.Go(func() error {
		task(h.ctx)
		return nil
	})
}

// every does the work in the background, at once and then at each interval.
func (h *Hub) every(interval time.Duration, work func()) {
	h.run(func(ctx context.Context) {
		work()
		for budget.Sleep(ctx, interval) {
			work()
		}
	})
}

// listen serves the callers until ctx ends, and the metrics until the last of those has its answer.
func (h *Hub) listen(ctx context.Context, settings *config.Config) error {
	if settings.MetricsAddr != "" {
		listener, err := listen.TCP("metrics_addr", settings.MetricsAddr)
		if err != nil {
			return err
		}
		h.MetricsAddr = listener.Addr().String()
		server := newServer(h.metricsRoutes())
		h.tasks.Go(func() error { return listen.NewGate(metricsLimits).Serve(h.ctx, server, listener, h.Log) })
	}
	listener, err := listen.TCP("hub.listen", settings.Hub.Listen)
	if err != nil {
		return err
	}
	h.Addr = listener.Addr().String()
	server := newServer(h)
	server.TLSConfig = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return &h.certificate.Load().Certificate, nil
	}}
	h.tasks.Go(func() error {
		defer h.stop()
		return listen.NewGate(callerLimits).Serve(ctx, server, listener, h.Log)
	})
	return nil
}

func newServer(handler http.Handler) *http.Server {
	return &http.Server{Handler: handler, ReadTimeout: readLimit, WriteTimeout: writeLimit, IdleTimeout: idleLimit}
}

// logAlways writes a line whatever the log's level. It takes names and values in turn.
func (h *Hub) logAlways(message string, fields ...any) error {
	line := slog.NewRecord(time.Now(), slog.LevelInfo, message, 0)
	line.Add(fields...)
	return h.Log.Handler().Handle(h.ctx, line)
}

// Drain makes the hub unready and has callers dial anew, while it goes on serving.
func (h *Hub) Drain() { h.draining.Store(true) }

// Wait returns once the hub has stopped, with the error of a listener that failed.
func (h *Hub) Wait() error { return h.tasks.Wait() }
