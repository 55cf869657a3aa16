package callers

import (
	"cmp"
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
	current, previous verdicts
}

type verdicts map[[sha256.Size]byte]*verdict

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
		current: verdicts{},
	}
}

var errReviewLate = errors.New("the TokenReview did not come in time")

// get returns a recent verdict on the token, or else that of review.
func (r *reviews) get(ctx context.Context, request reviewRequest, review func() (pod, error)) (pod, error) {
	v := r.find(request, review)
	if v == nil {
		return pod{}, errors.New("too many tokens without a known grant wait for a TokenReview")
	}
	select {
	case <-v.done:
		return v.pod, v.err
	case <-ctx.Done():
		return pod{}, errReviewLate
	}
}

// find returns the verdict to wait for, or nil if the token may not have a review now.
func (r *reviews) find(request reviewRequest, review func() (pod, error)) *verdict {
	r.mu.Lock()
	defer r.mu.Unlock()
	v := cmp.Or(r.current[request.key], r.previous[request.key])
	if v != nil && (v.expires.IsZero() || time.Now().Before(v.expires)) {
		return v
	}
	if passedBefore := v != nil && v.err == nil; !request.hasGrant && !passedBefore && !r.strangers.Allow() {
		return nil
	}
	if len(r.current) >= generationSize {
		r.previous, r.current = r.current, verdicts{}
	}
	v = &verdict{done: make(chan struct{})}
	delete(r.previous, request.key)
	r.current[request.key] = v
	go r.decide(request, v, review)
	return v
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
