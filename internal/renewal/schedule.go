package renewal

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

const (
	// CallerGap is the least time between the attempts that callers can keep causing.
	CallerGap = 10 * time.Second
	// leastGap follows even an attempt that went well.
	leastGap          = 250 * time.Millisecond
	longestRetryAfter = 15 * time.Minute
	// A token without an expiry is fetched again this often, and is served this
	// long after its source starts to fail.
	endlessRecheck = 5 * time.Minute
	endlessGrace   = 30 * time.Second
)

// A Schedule says how a target's attempts have gone, and when the next may be made.
type Schedule struct {
	// Attempts counts those that have ended, and Failures those that have failed in a row.
	Attempts, Failures        int
	FailingSince, LastAttempt time.Time
	// LastErr is why the attempt at LastErrAt failed. It stays after a recovery.
	LastErr   *fault.Error
	LastErrAt time.Time
	// NextAttempt is when one is due. A waiting caller may bring it forward to Earliest.
	NextAttempt, Earliest time.Time
}

// Random is the generator behind all jitter. Tests replace it with one that is seeded.
var Random = rand.Float64

// jitter scales d by a random factor, which breaks up a fleet that started together.
func jitter(d time.Duration, low, high float64) time.Duration {
	return time.Duration(float64(d) * (low + (high-low)*Random()))
}

// Record takes in what a source returned, and schedules the next attempt.
func (s *State) Record(token exchange.Token, err error) {
	now := time.Now()
	token.IssuedAt = cmp.Or(token.IssuedAt, now)
	arrived := State{Token: token}
	if err == nil && arrived.ServableFor() <= 0 {
		err = fault.New(fault.IssuerUnavailable, "the token had too little life left when it arrived",
			"try again; if that fails too, check the issuer's token lifetime")
	}
	s.Attempts++
	s.Err, s.UnderWay, s.LastAttempt, s.Need.MinTTL = err, false, now, 0
	if err == nil {
		s.Token, s.Failures, s.Earliest, s.NextAttempt = token, 0, now.Add(leastGap), now.Add(endlessRecheck)
		if !token.ExpiresAt.IsZero() {
			asked := cmp.Or(jitter(token.RenewWithin, 0.85, 0.95), math.MaxInt64)
			s.NextAttempt = token.IssuedAt.Add(min(jitter(token.Lifetime(), 0.40, 0.55), asked))
		}
		// A source may hand out a token that is due already, and would hand it out again.
		if s.NextAttempt.Before(s.Earliest) {
			s.NextAttempt = s.Earliest.Add(min(token.Remaining()/4, cmp.Or(token.RenewWithin/32, math.MaxInt64)))
		}
		return
	}

	s.Failures++
	s.LastErr, s.LastErrAt = fault.From(err), now
	if s.Failures == 1 {
		s.FailingSince = now
	}
	doubled := time.Second << min(s.Failures-1, 10)
	pause := jitter(min(doubled, 30*time.Second), 0.5, 1.5)
	hurried := min(pause, jitter(min(time.Duration(s.Failures)*time.Second, CallerGap), 1, 1.25))
	// The last chance is shortly before the token ends. A source that renews a lease can still save it then.
	lastChance := s.Token.Remaining() - min(3*time.Second, s.Token.Lifetime()/10)
	if !fault.IsOutage(err) { // A refusal takes a person to mend.
		pause = jitter(min(20*doubled, 2*time.Minute), 0.5, 1.5)
		hurried = pause
	} else if lastChance > leastGap {
		pause, hurried = min(pause, lastChance), min(hurried, lastChance)
	}
	asked := min(jitter(s.LastErr.RetryAfter, 1, 1.25), longestRetryAfter)
	s.NextAttempt, s.Earliest = now.Add(max(pause, asked)), now.Add(max(hurried, asked))
}
