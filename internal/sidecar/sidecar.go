// Package sidecar is the running broker: it joins the engine to the folder,
// the socket and the loopback proxies.
package sidecar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/listen"
)

// Options set up a Sidecar.
type Options struct {
	engine.Options
	// Executable is the path of this program.
	Executable string
}

// A Sidecar is a running broker.
type Sidecar struct {
	Options
	owner      *files.Owner
	publisher  *publisher
	engine     *engine.Engine
	proxies    map[string]*loopbackProxy
	described  []client.Target
	kubeconfig []byte

	// ready is closed when isReady becomes true.
	ready   chan struct{}
	isReady atomic.Bool
	// tasks ends ctx when one of them fails.
	tasks *errgroup.Group
	ctx   context.Context
	// Stop begins the shutdown.
	Stop context.CancelFunc
}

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
	s := &Sidecar{
		Options: options, owner: owner, publisher: &publisher{log: options.Log, pending: map[string]func() error{}},
		proxies: map[string]*loopbackProxy{}, ready: make(chan struct{}),
	}
	ctx, s.Stop = context.WithCancel(ctx)
	s.tasks, s.ctx = errgroup.WithContext(ctx)
	if err := s.start(); err != nil {
		s.Stop()
		return nil, cmp.Or(err, s.Wait())
	}
	return s, nil
}

func (s *Sidecar) start() (err error) {
	s.OnToken = s.publishToken
	if s.engine, err = engine.New(s.Options.Options); err != nil {
		return err
	}
	// Servers wait until the files are written. After a failure here, Start stops them at once.
	published := make(chan struct{})
	defer close(published)
	serve := func(server *http.Server, listener net.Listener, gate *listen.Gate) {
		s.tasks.Go(func() error {
			<-published
			return gate.Serve(s.ctx, server, listener, s.Log)
		})
	}

	socket, err := listen.Socket(s.ctx, s.owner.Socket(), s.Config.SocketGID)
	if err != nil {
		return err
	}
	serve(s.newServer(true), socket, listen.NewGate(socketLimits))
	if s.Config.MetricsAddr != "" {
		listener, err := new(net.ListenConfig).Listen(s.ctx, "tcp", s.Config.MetricsAddr)
		if err != nil {
			return cannotListen("metrics_addr", err)
		}
		s.Log.Info("serving metrics", "address", listener.Addr().String())
		serve(s.newServer(false), listener, listen.NewGate(metricsLimits))
	}
	shared := newProxyBudget()
	for _, target := range s.Config.Targets {
		if target.ProxyAddr == "" {
			continue
		}
		p, err := s.listenForProxy(target, shared.requests)
		if err != nil {
			return err
		}
		s.proxies[target.Name] = p
		serve(p.newServer(), p.listener, shared.gate)
	}

	s.owner.RemoveTokensExcept(slices.Collect(maps.Keys(s.proxies))) // A broker that was killed leaves its tokens behind.

	// The exchanges are on their way while the files are written.
	s.tasks.Go(func() error {
		s.engine.Run(s.ctx)
		return nil
	})
	s.publishSetUp()
	s.tasks.Go(s.maintain)
	s.Log.Info("started", "version", s.Version, "dir", s.Config.Dir, "targets", len(s.Config.Targets))
	return nil
}

// maintain declares the broker ready, and retries failed writes.
func (s *Sidecar) maintain() error {
	// Hundreds of targets take turns, so their first attempts may outlast the wait of a probe.
	select {
	case <-s.engine.Attempted():
	case <-time.After(budget.Attempt):
	case <-s.ctx.Done():
	}
	for tick := time.Tick(time.Second); s.ctx.Err() == nil; {
		if s.publisher.retry() == nil && !s.isReady.Swap(true) {
			close(s.ready)
			s.Log.Info("ready")
		}
		select {
		case <-tick:
		case <-s.ctx.Done():
		}
	}
	return nil
}

// Ready waits until the files are written and each target has been tried, or ctx ends.
func (s *Sidecar) Ready(ctx context.Context) error {
	select {
	case <-s.ready:
	case <-ctx.Done():
	case <-s.ctx.Done():
	}
	if s.isReady.Load() {
		return nil
	}
	if err := s.publisher.retry(); err != nil {
		return fault.New(client.Internal, "the broker is not ready: "+err.Error(), volumeHint)
	}
	return fault.New(client.Internal, "the broker is not ready: its first exchanges are under way", "try again")
}

func cannotListen(setting string, err error) error {
	return fault.Usage(fmt.Sprintf("cannot listen on %s: %v", setting, err), "choose a free port, or port 0 for any")
}

// Wait blocks until the Sidecar has stopped, and removes its socket and tokens.
func (s *Sidecar) Wait() error {
	err := s.tasks.Wait()
	s.owner.RemoveTokensExcept(slices.Collect(maps.Keys(s.proxies)))
	for _, p := range s.proxies {
		p.handler.Close()
	}
	s.owner.Release()
	return err
}
