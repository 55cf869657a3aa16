package callers

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// maxConcurrent is the most TokenReviews that one API server gets at once.
const maxConcurrent = 16

const (
	// verdictLife adds to the 10 s for which the API server remembers a token, and
	// the sum is how long a deleted pod's token still works.
	verdictLife = 10 * time.Second
	outageLife  = time.Second
	// Two generations of verdicts are kept, each of at most this many.
	generationSize = 4096
	// Tokens that are not known to have a grant share these reviews per second.
	strangerRate, strangerBurst = 20, 200
)

// reviews stands between the callers and one API server. It shares each verdict
// among the calls that bring the same token, and bounds the rest.
type reviews struct {
	slots     chan struct{}
	strangers *rate.Limiter

	mu                sync.Mutex
	current, previous map[[sha256.Size]byte]*verdict
}

type reviewRequest struct {
	key                [sha256.Size]byte
	isSigned, hasGrant bool
}

// A verdict may be read once done is closed.
type verdict struct {
	done    chan struct{}
	pod     pod
	err     error
	expires time.Time
}

func newReviews() *reviews {
	return &reviews{
		slots: make(chan struct{}, maxConcurrent), strangers: rate.NewLimiter(strangerRate, strangerBurst),
		current: map[[sha256.Size]byte]*verdict{},
	}
}

var errReviewLate = errors.New("the TokenReview did not come in time")

// get returns a recent verdict on the token, or else that of review.
func (r *reviews) get(ctx context.Context, request reviewRequest, review func() (pod, error)) (pod, error) {
	v, isNew := r.claim(request)
	if v == nil {
		return pod{}, errors.New("too many tokens without a known grant wait for a TokenReview")
	}
	if isNew {
		go r.decide(request, v, review)
	}
	select {
	case <-v.done:
		return v.pod, v.err
	case <-ctx.Done():
		return pod{}, errReviewLate
	}
}

// claim returns the verdict to wait for, or nil if the token may not have a review now.
func (r *reviews) claim(request reviewRequest) (v *verdict, isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if v = r.current[request.key]; v == nil {
		v = r.previous[request.key]
	}
	passedBefore := false
	if v != nil {
		if v.expires.IsZero() || time.Now().Before(v.expires) {
			return v, false
		}
		passedBefore = v.err == nil
	}
	if !request.hasGrant && !passedBefore && !r.strangers.Allow() {
		return nil, false
	}
	if len(r.current) >= generationSize {
		r.previous, r.current = r.current, map[[sha256.Size]byte]*verdict{}
	}
	v = &verdict{done: make(chan struct{})}
	delete(r.previous, request.key)
	r.current[request.key] = v
	return v, true
}

func (r *reviews) decide(request reviewRequest, v *verdict, review func() (pod, error)) {
	defer close(v.done)
	reviewed, err := pod{}, errReviewLate
	asked := time.Now()
	select {
	case r.slots <- struct{}{}:
		asked = time.Now()
		reviewed, err = review()
		<-r.slots
	case <-time.After(requestLimit):
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	v.pod, v.err, v.expires = reviewed, err, asked.Add(verdictLife)
	if err != nil && !errors.Is(err, ErrRefused) {
		v.expires = time.Now().Add(outageLife)
	}
	// Anyone can make up unsigned tokens, which would push real pods out.
	if err != nil && !request.isSigned {
		delete(r.current, request.key)
	}
}
