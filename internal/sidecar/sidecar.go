// Package sidecar is the running broker: it joins the engine to the folder,
// the socket and the loopback proxies.
package sidecar

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
)

// Options set up a Sidecar.
type Options struct {
	engine.Options
	// Executable is the path of this program.
	Executable string
	// StayUp has the wrapper fail early, for a runner's pod.
	StayUp bool
	// Broken, if set, is what is wrong with the settings. Every caller gets it.
	Broken error
}

// A Sidecar is a running broker.
type Sidecar struct {
	Options
	owner *files.Owner

	// engine and proxies are set once, before serving becomes true.
	engine  *engine.Engine
	proxies map[string]*loopbackProxy
	// proxied counts the requests that are under way in all proxies.
	proxied atomic.Int32

	// finding is held while the targets are being found and set up. It guards whether
	// they are served, why not, and the time before which they are not looked for again.
	finding   sync.Mutex
	serving   bool
	noTargets error
	lookAgain time.Time

	// setUp is replaced, and never changed.
	setUp atomic.Pointer[setUp]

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
	owner, err := files.Own(files.Dir(c.Dir), c.SocketGID, options.Log)
	if err != nil {
		return nil, cannotOwn(c.Dir, err)
	}
	s := &Sidecar{Options: options, owner: owner, ready: make(chan struct{})}
	ctx, s.Stop = context.WithCancel(ctx)
	s.tasks, s.ctx = errgroup.WithContext(ctx)
	if err := s.start(); err != nil {
		s.Stop()
		_ = s.Wait()
		return nil, err
	}
	return s, nil
}

func cannotOwn(dir string, err error) error {
	if errors.Is(err, files.ErrLocked) {
		return fault.Usage("another broker is running in "+dir, "stop it, or give this one another dir")
	}
	return fault.Usage("cannot use dir: "+err.Error(),
		files.Cure(err, "set dir to a folder of its own that this user may write to"))
}

func (s *Sidecar) start() error {
	// Callers wait in awaitTargets until the files are written.
	s.finding.Lock()
	defer s.finding.Unlock()
	s.noTargets = s.listen()
	if s.noTargets == nil && s.hasOwnTargets() {
		s.noTargets = s.serveTargetsOf(s.Config)
	}
	if s.noTargets != nil {
		return s.noTargets
	}
	// The first exchanges are on their way meanwhile.
	if s.Config.Install {
		var mark string
		if s.StayUp {
			mark = "yes"
		}
		s.owner.WriteSecret(s.owner.StayUpMark(), mark)
		s.owner.Install(s.Executable)
		for _, problem := range doctor.ExamineWrapper(s.owner.Dir) {
			s.Log.Error(problem.Message, "hint", problem.Hint)
		}
	}
	s.tasks.Go(s.maintain)
	s.Log.Info("started", "version", s.Version, "dir", s.Config.Dir, "targets", len(s.Config.Targets))
	return nil
}

func (s *Sidecar) listen() error {
	if s.Config.MetricsAddr != "" {
		listener, err := listen.TCP("metrics_addr", s.Config.MetricsAddr)
		if err != nil {
			return err
		}
		s.Log.Info("serving metrics", "address", listener.Addr().String())
		s.serve(s.newServer(false), listener, listen.NewGate(metricsLimits))
	}
	return s.listenOnSocket()
}

func (s *Sidecar) listenOnSocket() error {
	listener, err := listen.Socket(s.ctx, s.owner.Socket(), s.Config.SocketGID)
	if err == nil {
		s.serve(s.newServer(true), listener, listen.NewGate(socketLimits))
	}
	return err
}

func (s *Sidecar) serve(server *http.Server, listener net.Listener, gate *listen.Gate) {
	s.tasks.Go(func() error { return gate.Serve(s.ctx, server, listener, s.Log) })
}

const mostRoundsBetweenLooks = 60

// maintain declares the broker ready, and keeps its folder as it should be. While there
// are no targets it looks for them less and less often, in case no caller does.
func (s *Sidecar) maintain() error {
	noTargets := s.awaitTargets()
	if noTargets == nil {
		s.engine.AwaitFirstAttempts(s.ctx)
	}
	for round, nextLook := 1, 2; s.ctx.Err() == nil; round++ {
		if err := s.mendFolder(); err != nil {
			return err
		}
		if noTargets == nil {
			s.publishSetUp(s.engine.Config.Targets) // A CA may have been rotated.
		} else if round == nextLook {
			noTargets = s.awaitTargets()
			// Pods that started together then ask their hub at different times.
			nextLook += 1 + int(renewal.Random()*float64(min(2*round, mostRoundsBetweenLooks)))
		}
		if s.owner.Retry() == nil && !s.isReady.Swap(true) {
			close(s.ready)
			s.Log.Info("ready")
		}
		budget.Sleep(s.ctx, time.Second)
	}
	return nil
}

// mendFolder makes everything again after a cleaner of /tmp, or a person, has removed the folder or the socket.
func (s *Sidecar) mendFolder() error {
	if s.owner.IsIntact() {
		return nil
	}
	s.Log.Warn("the folder or its socket has been removed; making it again", "dir", s.Config.Dir)
	err := s.owner.Claim()
	if errors.Is(err, fs.ErrNotExist) {
		return nil // It is still being removed.
	}
	if err != nil {
		return cannotOwn(s.Config.Dir, err)
	}
	return s.listenOnSocket()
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
	cause := cmp.Or(s.owner.Retry(), errors.New("its first exchanges are under way"))
	return fault.New(fault.Internal, "the broker is not ready: "+cause.Error(),
		"try again; if a file cannot be written, the broker's log has the cure")
}

// Wait blocks until the Sidecar has stopped, and removes its socket and tokens.
func (s *Sidecar) Wait() error {
	err := s.tasks.Wait()
	s.finding.Lock() // A caller's request may outlast its server by a moment.
	defer s.finding.Unlock()
	s.owner.RemoveTokensExcept(s.givesOnlyKey)
	s.owner.Release()
	return err
}
