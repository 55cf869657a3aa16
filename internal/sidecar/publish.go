package sidecar

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"sync"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/tools"
)

// A publisher writes files, and keeps trying those that fail: a full volume
// must not stop the socket, nor need a restart once there is room.
type publisher struct {
	log     *slog.Logger
	mu      sync.Mutex
	pending map[string]func() error
}

// publish runs write, which replaces any pending one for path.
func (p *publisher) publish(path string, write func() error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.attempt(path, write)
}

func (p *publisher) attempt(path string, write func() error) error {
	_, failedBefore := p.pending[path]
	err := write()
	if err == nil {
		delete(p.pending, path)
		return nil
	}
	p.pending[path] = write
	if !failedBefore {
		p.log.Error("cannot write a file; retrying", "path", path, "cause", err.Error(), "hint", volumeHint)
	}
	return err
}

const volumeHint = "make room in dir, or raise the volume's sizeLimit"

// retry returns the error of a file that is still to be written, or nil.
func (p *publisher) retry() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for path, write := range p.pending {
		err = cmp.Or(err, p.attempt(path, write))
	}
	return err
}

// publishToken writes or removes the file of a target without a proxy.
func (s *Sidecar) publishToken(name string, token exchange.Token) {
	path := s.owner.Token(name)
	if s.proxies[name] != nil {
		return
	}
	s.publisher.publish(path, func() (err error) {
		if token.Value.Reveal() != "" {
			if err = s.owner.WriteSecret(path, []byte(token.Value.Reveal())); err == nil {
				s.engine.Audit(name, token, engine.Caller{UID: os.Geteuid(), Via: "file"})
				return nil
			}
		}
		// After a failed write no file is better than the old one, which nothing would remove when its token died.
		if failure := os.Remove(path); !errors.Is(failure, fs.ErrNotExist) {
			err = cmp.Or(err, failure)
		}
		return err
	})
}

func (s *Sidecar) publishFile(path string, content []byte, write func(string, []byte) error) {
	s.publisher.publish(path, func() error { return write(path, content) })
}

// publishSetUp writes what does not depend on the issuer.
func (s *Sidecar) publishSetUp() {
	roots := map[string][]byte{}
	for _, t := range s.Config.Targets {
		described, ca := t.Describe(), t.Route.Roots()
		described.TokenFile = s.owner.Token(t.Name)
		if p := s.proxies[t.Name]; p != nil {
			s.publishFile(s.owner.Token(t.Name), []byte(p.Key), s.owner.WriteSecret)
			described.URL, ca = p.url.String(), p.CA
			for path, content := range p.Files {
				s.publishFile(path, content, s.owner.WriteSecret)
			}
		}
		if len(ca) > 0 {
			described.CAFile = s.owner.CA(t.Name)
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
