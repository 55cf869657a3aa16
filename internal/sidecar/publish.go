package sidecar

import (
	"cmp"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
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

// publishToken writes or removes the file of a target, unless that holds its key.
func (s *Sidecar) publishToken(name string, token exchange.Token) {
	if p := s.proxies[name]; p != nil && p.spec.OnlyKey() {
		return
	} else if p != nil {
		p.earlierToken.Store(p.token.Swap(&token.Value))
	}
	path := s.owner.Token(name)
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

func (s *Sidecar) publishSecret(path, content string) {
	s.publisher.publish(path, func() error { return s.owner.WriteSecret(path, []byte(content)) })
}

// publishPublic returns the path again.
func (s *Sidecar) publishPublic(path, content string) string {
	s.publisher.publish(path, func() error { return s.owner.WritePublic(path, []byte(content)) })
	return path
}

// A setUp is what tools are told, apart from the tokens.
type setUp struct {
	targets    []client.Target
	kubeconfig []byte
	// roots has each target's own roots as they were when this was made.
	roots []string
}

// publishSetUp writes the kubeconfig and the CA files for specs, unless they are current, and returns what they say.
func (s *Sidecar) publishSetUp(specs []target.Spec) *setUp {
	s.settingUp.Lock()
	defer s.settingUp.Unlock()
	next, contents := &setUp{}, map[string]string{}
	for _, spec := range specs {
		next.roots = append(next.roots, spec.Route().Roots())
	}
	if s.setUp != nil && slices.Equal(s.setUp.roots, next.roots) {
		return s.setUp
	}
	for i, spec := range specs {
		described, ca := spec.Describe(spec.OnlyKey()), next.roots[i]
		described.TokenFile = s.owner.Token(spec.Name)
		p := s.proxies[spec.Name]
		if p != nil {
			described.Proxy = p.address
			described.ProxyCAFile = s.publishPublic(s.owner.ProxyCA(spec.Name), certificateOf(p.localTLS))
			if p.forgeTLS != nil {
				described.GitCAFile = s.publishPublic(s.owner.GitCA(spec.Name), certificateOf(p.forgeTLS))
			}
		}
		if spec.OnlyKey() {
			s.publishSecret(described.TokenFile, p.key)
			if described.URL, ca = p.url(), ""; p.provider.NeedsTLS {
				ca = certificateOf(p.localTLS)
			}
		}
		if ca != "" {
			described.CAFile = s.publishPublic(s.owner.CA(spec.Name), ca)
			contents[described.CAFile] = ca
		}
		next.targets = append(next.targets, described)
	}
	command := s.Executable
	if s.Config.Install {
		command = s.owner.Binary()
	}
	next.kubeconfig, _ = kubeconfig.Build(next.targets, kubeconfig.SocketPlugin(command, s.Config.Dir),
		func(path string) ([]byte, error) { return []byte(contents[path]), nil })
	s.publishPublic(s.owner.Kubeconfig(), string(next.kubeconfig))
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
	for _, problem := range doctor.ExamineWrapper(s.owner.Dir) {
		s.Log.Error(problem.Message, "hint", problem.Hint)
	}
}
