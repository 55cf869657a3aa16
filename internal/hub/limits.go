package hub

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenbroker/tokenbroker/internal/listen"
)

// These limits keep a hub within the memory that the chart gives it. docs/hub.md states them.
const (
	maxProxied = 256
	// maxAnswering is for the requests to /token and /v1/targets. One grant's shares
	// of this and of maxProxied together leave connections for the others.
	maxAnswering = 320
	// maxPausing is for the refusals that wait in pause.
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

type limits struct {
	proxied, answering, pausing *shares
	// Anyone can send junk, and on a public CI system anyone can get a real token.
	// Each has its own limit, so that the first cannot hide the second.
	unverified, ungranted *rate.Limiter
}

func newLimits() limits {
	return limits{
		proxied: newShares(maxProxied), answering: newShares(maxAnswering), pausing: newShares(maxPausing),
		unverified: rate.NewLimiter(refusalRate, refusalBurst), ungranted: rate.NewLimiter(refusalRate, refusalBurst),
	}
}

// pause makes a caller who is past its share wait to be told. Otherwise a tight loop of retries
// would take the processor from the others. The wait varies, so that retries do not come in waves.
func (l limits) pause(grant, subject string) {
	if release, err := l.pausing.take(grant, subject); err == nil {
		time.Sleep(time.Second/4 + rand.N(time.Second))
		release()
	}
}

// shares divides a number of places among the grants. A grant may hold four times as many as
// are still free, and each subject within it twice as many. So whoever is alone gets most of
// the places, but never the last ones: those stay for whoever holds few.
type shares struct {
	mu   sync.Mutex
	free int
	held map[holder]int
}

// A holder without a subject stands for its whole grant.
type holder struct{ grant, subject string }

func newShares(places int) *shares { return &shares{free: places, held: map[holder]int{}} }

// take refuses at once, since a queue behind watches would never move.
func (s *shares) take(grant, subject string) (release func(), err error) {
	all, one := holder{grant: grant}, holder{grant, " " + subject}
	add := func(places int) {
		s.free -= places
		for _, h := range []holder{all, one} {
			if s.held[h] += places; s.held[h] == 0 {
				delete(s.held, h)
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[all] >= 4*s.free || s.held[one] >= 2*s.free {
		return nil, fmt.Errorf(
			"the caller is at the limit of its share of the hub: its grant has %d requests under way", s.held[all])
	}
	add(1)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		add(-1)
	}, nil
}
