package callers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	// maxConcurrent is the most TokenReviews that one API server gets at once.
	maxConcurrent = 16
	// reviewLimit bounds a review, with the wait for its turn. It is shorter than verdictLife.
	reviewLimit = 6 * time.Second
	// verdictLife adds to the 10 s for which the API server remembers a token, and
	// the sum is how long a deleted pod's token still works.
	verdictLife = 10 * time.Second
	outageLife  = time.Second
	// Past maxVerdicts all are forgotten, which costs each pod one early review.
	maxVerdicts = 8192
	// Tokens that are not known to have a grant share these reviews per second.
	strangerRate, strangerBurst = 20, 200
)

var errReviewLate = errors.New("the TokenReview did not come in time")

// A verdict is the outcome of one review, which the calls that bring the same token share.
type verdict struct {
	// done is closed once err is set.
	done    chan struct{}
	err     error
	expires time.Time
}

// verdictOn returns a recent verdict, or one that is on its way. It returns nil if the token may not have a review now.
func (p *platform) verdictOn(t *token, isSigned, hasGrant bool) *verdict {
	// A signed token has many spellings, and they share one review. Without the
	// keys, only the whole token says that it is the one which was reviewed.
	key := text.Digest(string(t.payload))
	if !isSigned {
		key = text.Digest(t.raw)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	v := p.verdicts[key]
	if v != nil && time.Now().Before(v.expires) {
		return v
	}
	if passedBefore := v != nil && v.err == nil; !hasGrant && !passedBefore && !p.strangers.Allow() {
		return nil
	}
	if len(p.verdicts) >= maxVerdicts {
		clear(p.verdicts)
	}
	v = &verdict{done: make(chan struct{}), expires: time.Now().Add(verdictLife)}
	p.verdicts[key] = v
	go func() {
		defer close(v.done)
		err := p.review(t)
		p.mu.Lock()
		defer p.mu.Unlock()
		v.err = err
		switch {
		case err == nil:
		case !isSigned: // Anyone can make these up, which would push real pods out.
			delete(p.verdicts, key)
		case !errors.Is(err, ErrRefused):
			v.expires = time.Now().Add(outageLife)
		}
	}()
	return v
}

type tokenReview struct {
	APIVersion string     `json:"apiVersion"`
	Kind       string     `json:"kind"`
	Spec       reviewSpec `json:"spec"`
}

type reviewSpec struct {
	Token     string   `json:"token"`
	Audiences []string `json:"audiences"`
}

type reviewStatus struct {
	Authenticated bool
	Audiences     []string
	Error         string
	User          struct {
		Username string
		Extra    jwt.Claims
	}
}

// review asks the API server whether the token is that of the pod which it names. It has a time limit
// of its own, since other calls share the result.
func (p *platform) review(t *token) error {
	ctx, cancel := context.WithTimeout(context.Background(), reviewLimit)
	defer cancel()
	if p.reviewing.Acquire(ctx, 1) != nil {
		return errReviewLate
	}
	defer p.reviewing.Release(1)
	request, err := p.newRequest(p.URL + "/apis/authentication.k8s.io/v1/tokenreviews")
	if err != nil {
		return err
	}
	// The hub's own token is made for the API server, and so shows that server's audience.
	if own, err := parse(request.Bearer); err == nil && own.Audience.Contains(p.Audience) {
		return errors.New("hub.url is an audience of the API server, so every pod's default token would pass")
	}
	request.JSON = tokenReview{"authentication.k8s.io/v1", "TokenReview", reviewSpec{t.raw, []string{p.Audience}}}
	var answer struct{ Status reviewStatus }
	status := &answer.Status
	switch reply, err := transport.Send(ctx, p.web, request); {
	case err != nil:
		return err
	case reply.Status == http.StatusForbidden:
		return fmt.Errorf("%w: let the hub's ServiceAccount create tokenreviews", reply.Unexpected())
	case !reply.Decode(&answer):
		return reply.Unexpected()
	case !status.Authenticated:
		return refused("the API server says " + text.Quoted(status.Error, t.raw))
	case !slices.Contains(status.Audiences, p.Audience):
		// An authenticator that knows nothing of audiences answers like this.
		return refused("the API server did not confirm its audience")
	case status.User.Username != t.Subject,
		status.User.Extra.One("authentication.kubernetes.io/pod-name") != t.Kubernetes.Pod.Name:
		return refused("the API server does not know it as a pod's")
	}
	return nil
}
