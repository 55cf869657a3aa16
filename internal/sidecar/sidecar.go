// Package sidecar is the running broker: it joins the token cache to the
// socket, the files, the proxies, the metrics and the log.
package sidecar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/metrics"
	"github.com/tokenbroker/tokenbroker/internal/server"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// Options set up a Sidecar.
type Options struct {
	Config *config.Config
	Log    *slog.Logger
	// Executable is the path of this program.
	Executable string
	Version    string
	// QuietStart leaves failures before ready out of the log, for a caller that prints them itself.
	QuietStart bool
}

// A Sidecar is a running broker.
type Sidecar struct {
	Options
	owner      *files.Owner
	publisher  *publisher
	issuer     *source.Issuer
	broker     *broker.Broker
	metrics    *metrics.Metrics
	targets    map[string]*target
	described  []client.Target
	kubeconfig []byte

	ready     chan struct{}
	doctoring chan struct{}
	tasks     sync.WaitGroup
	ctx       context.Context
	stop      context.CancelCauseFunc
}

var errStopped = errors.New("stopped")

// Start takes the folder, listens, and returns before any token has been
// fetched. The Sidecar runs until ctx ends or Stop; either way, call Wait.
func Start(ctx context.Context, options Options) (*Sidecar, error) {
	c := options.Config
	owner, err := files.Own(files.Dir(c.Dir), c.SocketGID)
	if errors.Is(err, files.ErrLocked) {
		return nil, fault.Usage("another broker is running in "+c.Dir, "stop it, or give this one another dir")
	} else if err != nil {
		return nil, fault.Usage("cannot use dir: "+err.Error(), "set dir to a folder of its own that this user may write to")
	}
	owner.RemoveTokensExcept(c.Names())
	s := &Sidecar{
		Options: options, owner: owner, publisher: newPublisher(options.Log),
		issuer: source.NewIssuer(c.IssuerCA), metrics: metrics.New(options.Version), targets: map[string]*target{},
		ready: make(chan struct{}), doctoring: make(chan struct{}, 1),
	}
	s.ctx, s.stop = context.WithCancelCause(ctx)
	if err := s.start(); err != nil {
		s.Stop()
		_ = s.Wait()
		return nil, err
	}
	return s, nil
}

func (s *Sidecar) start() (err error) {
	var listeners []io.Closer
	defer func() {
		if err != nil {
			for _, listener := range listeners {
				_ = listener.Close()
			}
		}
	}()
	var servers []func(context.Context) error
	serve := func(server *http.Server, listener net.Listener) {
		listeners = append(listeners, listener)
		servers = append(servers, func(ctx context.Context) error { return listen.Serve(ctx, server, listener, s.Log) })
	}

	socket, err := listen.Socket(s.ctx, s.owner.Socket(), s.Config.SocketGID)
	if err != nil {
		return err
	}
	serve(server.ForSocket(s), socket)
	if s.Config.MetricsAddr != "" {
		listener, err := new(net.ListenConfig).Listen(s.ctx, "tcp", s.Config.MetricsAddr)
		if err != nil {
			return cannotListen("metrics_addr", err)
		}
		s.Log.Info("serving metrics", "address", listener.Addr().String())
		serve(server.ForMetrics(s), listener)
	}
	sources := map[string]broker.Source{}
	for _, settings := range s.Config.Targets {
		t, err := s.newTarget(settings)
		if err != nil {
			return err
		}
		if t.proxy != nil {
			listeners, servers = append(listeners, t.proxy.listener), append(servers, t.proxy.serve)
		}
		s.targets[t.Name], sources[t.Name] = t, t.fetch
	}
	s.broker = broker.New(broker.Config{Sources: sources, OnChange: func(status broker.Status) { s.targets[status.Target].changed(status) }})

	// The exchanges are on their way while the files are written.
	s.tasks.Go(func() { s.broker.Run(s.ctx) })
	s.publishSetUp()
	for _, serve := range servers {
		s.tasks.Go(func() {
			if err := serve(s.ctx); err != nil {
				s.stop(&serverError{err})
			}
		})
	}
	s.tasks.Go(s.maintain)
	s.Log.Info("started", "version", s.Version, "dir", s.Config.Dir, "targets", len(s.targets))
	return nil
}

// A serverError tells a failed server from an orderly stop.
type serverError struct{ error }

func cannotListen(setting string, err error) error {
	return fault.Usage(fmt.Sprintf("cannot listen on %s: %v", setting, err), "choose a free port, or port 0 for any")
}

// Stop begins the shutdown.
func (s *Sidecar) Stop() { s.stop(errStopped) }

// Wait blocks until the Sidecar has stopped, and removes its socket and tokens.
func (s *Sidecar) Wait() error {
	<-s.ctx.Done()
	s.tasks.Wait()
	for _, t := range s.targets {
		if t.proxy == nil {
			t.withdrawFile()
		}
	}
	s.owner.Release()
	s.issuer.Close()
	if failure, ok := errors.AsType[*serverError](context.Cause(s.ctx)); ok {
		return failure.error
	}
	return nil
}
