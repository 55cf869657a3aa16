package sidecar

import (
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/tokenbroker/tokenbroker/internal/tools"
)

// A publisher writes files, and keeps trying those that fail: a full volume
// must not stop the socket, nor need a restart once there is room.
type publisher struct {
	log     *slog.Logger
	mu      sync.Mutex
	pending map[string]failedWrite
}

type failedWrite struct {
	write func() error
	err   error
}

func newPublisher(log *slog.Logger) *publisher {
	return &publisher{log: log, pending: map[string]failedWrite{}}
}

// publish runs write, which replaces any pending one for path.
func (p *publisher) publish(path string, write func() error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.attempt(path, write)
}

func (p *publisher) attempt(path string, write func() error) {
	_, failedBefore := p.pending[path]
	err := write()
	if err == nil {
		delete(p.pending, path)
		return
	}
	p.pending[path] = failedWrite{write, err}
	if !failedBefore {
		p.log.Error("cannot write a file; retrying", "path", path, "cause", err.Error(), "hint", volumeHint)
	}
}

const volumeHint = "make room in dir, or raise the volume's sizeLimit"

func (p *publisher) retry() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for path, failed := range p.pending {
		p.attempt(path, failed.write)
	}
}

// failure is the error of a file that is still to be written, or nil.
func (p *publisher) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.pending) == 0 {
		return nil
	}
	return p.pending[slices.Min(slices.Collect(maps.Keys(p.pending)))].err
}

func (s *Sidecar) publishFile(path string, content []byte, write func(string, []byte) error) {
	s.publisher.publish(path, func() error { return write(path, content) })
}

// publishSetUp writes what does not depend on the issuer.
func (s *Sidecar) publishSetUp() {
	roots := map[string][]byte{}
	for _, name := range s.Config.Names() {
		t := s.targets[name]
		described, ca := t.Describe(), t.CA
		if t.proxy != nil {
			described.URL, described.Upstream, ca = t.proxy.url.String(), t.URL, t.proxy.CA
			for path, content := range t.proxy.Files {
				s.publishFile(path, content, s.owner.WriteSecret)
			}
		}
		if len(ca) > 0 {
			described.CAFile = s.owner.CA(name)
			roots[described.CAFile] = ca
			s.publishFile(described.CAFile, ca, s.owner.WritePublic)
		}
		s.described = append(s.described, described)
	}
	command := s.Executable
	if s.Config.Install {
		command = s.owner.Binary()
	}
	s.kubeconfig, _ = tools.Kubeconfig(s.described, tools.SocketPlugin(command, s.Config.Dir), func(path string) ([]byte, error) { return roots[path], nil })
	s.publishFile(s.owner.Kubeconfig(), s.kubeconfig, s.owner.WritePublic)
	if s.Config.Install {
		s.publisher.publish(command, func() error { return s.owner.Install(s.Executable) })
	}
}
