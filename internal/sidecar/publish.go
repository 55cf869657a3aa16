package sidecar

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"sync"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools"
)

// A publisher writes files, and keeps trying those that fail: a full volume
// must not stop the socket, nor need a restart once there is room.
type publisher struct {
	log *slog.Logger
	mu  sync.Mutex
	// latest has the last write for each path, and failed the paths for which that is still to succeed.
	latest map[string]func() error
	failed map[string]bool
}

// publish runs write, which replaces any earlier one for path.
func (p *publisher) publish(path string, write func() error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.latest[path] = write
	_ = p.attempt(path)
}

func (p *publisher) attempt(path string) error {
	err := p.latest[path]()
	if err != nil && !p.failed[path] {
		p.log.Error("cannot write a file; retrying", "path", path, "cause", err.Error(), "hint", volumeHint(err))
	}
	p.failed[path] = err != nil
	return err
}

func volumeHint(err error) string {
	if errors.Is(err, fs.ErrPermission) {
		return "let the broker's user write to dir"
	}
	return files.Cure(err, "make room in dir, or raise the volume's sizeLimit")
}

// retry repeats the writes that failed, or all of them. It returns the error of one that is still to succeed.
func (p *publisher) retry(all bool) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for path, failed := range p.failed {
		if failed || all {
			err = cmp.Or(err, p.attempt(path))
		}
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
		return cmp.Or(err, s.owner.Remove(path))
	})
}

func (s *Sidecar) publishFile(path string, content []byte, write func(string, []byte) error) {
	s.publisher.publish(path, func() error { return write(path, content) })
}

// A setUp is what tools are told, apart from the tokens.
type setUp struct {
	targets    []client.Target
	kubeconfig []byte
	// roots has each target's own roots as they were when this was made.
	roots [][]byte
}

// publishSetUp writes the kubeconfig and the CA files for targets, unless they are current, and returns what they say.
func (s *Sidecar) publishSetUp(targets []target.Spec) *setUp {
	s.settingUp.Lock()
	defer s.settingUp.Unlock()
	next, contents := &setUp{}, map[string][]byte{}
	for _, t := range targets {
		next.roots = append(next.roots, []byte(t.Route().Roots()))
	}
	if s.setUp != nil && slices.EqualFunc(s.setUp.roots, next.roots, bytes.Equal) {
		return s.setUp
	}
	var all []client.Target
	for i, t := range targets {
		described, ca := t.Describe(t.OnlyKey()), next.roots[i]
		described.TokenFile = s.owner.Token(t.Name)
		if p := s.proxies[t.Name]; p != nil {
			s.publishFile(described.TokenFile, []byte(p.Key), s.owner.WriteSecret)
			described.URL, ca = p.url.String(), p.CA
			for path, content := range p.Files {
				s.publishFile(path, content, s.owner.WriteSecret)
			}
		}
		if len(ca) > 0 {
			described.CAFile = s.owner.CA(t.Name)
			contents[described.CAFile] = ca
			s.publishFile(described.CAFile, ca, s.owner.WritePublic)
		}
		all = append(all, described)
	}
	next.targets = all
	command := s.Executable
	if s.Config.Install {
		command = s.owner.Binary()
	}
	next.kubeconfig, _ = tools.Kubeconfig(all, tools.SocketPlugin(command, s.Config.Dir), func(path string) ([]byte, error) { return contents[path], nil })
	s.publishFile(s.owner.Kubeconfig(), next.kubeconfig, s.owner.WritePublic)
	s.setUp = next
	return next
}

// install puts the wrapper in place.
func (s *Sidecar) install() {
	s.publisher.publish(s.owner.Binary(), func() error {
		if err := s.owner.Install(s.Executable); err != nil {
			return err
		} else if !s.StayUp {
			return s.owner.Remove(s.owner.StayUpMark())
		}
		return os.WriteFile(s.owner.StayUpMark(), nil, 0o600)
	})
	if problem := s.cannotRunWrapper(); problem != nil {
		s.Log.Error(problem.Message, "hint", problem.Hint)
	}
}

// cannotRunWrapper finds a volume that is mounted noexec, which fails nothing by itself.
func (s *Sidecar) cannotRunWrapper() *client.Check {
	if _, err := exec.LookPath(s.owner.Binary()); !s.Config.Install || !errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return &client.Check{
		Name: "wrapper", Result: client.Fail, Code: client.BadRequest,
		Message: s.owner.Binary() + " cannot be run, because its volume is mounted noexec; PATH passes over the wrapper, so tofu gets no token",
		Hint:    "mount the volume without noexec; an emptyDir with medium Memory usually is",
	}
}
