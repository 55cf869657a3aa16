package hub

import (
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/listen"
)

// These limits keep a hub within the memory that the chart gives it. docs/hub.md states them.
const (
	maxProxied = 256
	// maxAnswering is for the requests to /token and /v1/targets. One grant's shares
	// of this and of maxProxied together leave connections for the others.
	maxAnswering = 320
	// maxPausing is for the callers past their share who wait to be told so.
	maxPausing = 256
	// This many refusals of strangers are logged in a second.
	refusalRate, refusalBurst = 20, 200

	// answerLimit leaves a caller's broker time to show the cause within its own 10 s.
	answerLimit = 8 * time.Second
	// readLimit and writeLimit hold for every request but a granted one to the proxy.
	readLimit, writeLimit = 5 * time.Second, 15 * time.Second
	// idleLimit is longer than the minute after which most gateways drop a connection themselves.
	idleLimit = 90 * time.Second
)

var (
	callerLimits = listen.Limits{
		Proven: 512, Unproven: 256, Patience: 2 * time.Second, HeaderBytes: 32 << 10, StopGrace: 20 * time.Second,
	}
	metricsLimits = listen.Limits{Unproven: 32, Patience: time.Second, HeaderBytes: 8 << 10, StopGrace: time.Second}
)

// shares divides a number of places among the grants. A grant may hold four times as many as
// are still free, and each subject within it twice as many. So whoever is alone gets most of
// the places, but never the last ones: those stay for whoever holds few.
type shares struct {
	mu   sync.Mutex
	free int
	// held has the places of each grant, and those of each subject within one.
	held map[string]int
}

func newShares(places int) *shares { return &shares{free: places, held: map[string]int{}} }

// take returns nil at once if the share is used up, since a queue behind watches would never move.
func (s *shares) take(grant, subject string) (release func()) {
	subject = grant + "\n" + subject
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[grant] >= 4*s.free || s.held[subject] >= 2*s.free {
		return nil
	}
	s.add(1, grant, subject)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.add(-1, grant, subject)
	}
}

func (s *shares) add(places int, holders ...string) {
	s.free -= places
	for _, holder := range holders {
		s.held[holder] += places
		if s.held[holder] == 0 {
			delete(s.held, holder)
		}
	}
}
