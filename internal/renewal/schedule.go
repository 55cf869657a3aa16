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
	// NextAttempt is when one is due. A waiting caller may bring it forward to Earliest.
	NextAttempt, Earliest time.Time
	// LastChance is shortly before the last token ends. A source that renews a lease can still save it then.
	LastChance time.Time
}

// Record takes in what a source returned, and schedules the next attempt. Its
// jitter breaks up a fleet that started together.
func (s *State) Record(token exchange.Token, err error, random *rand.Rand) {
	now := time.Now()
	jitter := func(d time.Duration, low, high float64) time.Duration {
		return time.Duration(float64(d) * (low + (high-low)*random.Float64()))
	}
	token.IssuedAt = cmp.Or(token.IssuedAt, now)
	if err == nil {
		err = checkArrival(token)
	}
	s.Attempts, s.Err, s.LastAttempt, s.Need.MinTTL = s.Attempts+1, err, now, 0
	if err == nil {
		s.Token, s.Failures, s.Earliest, s.NextAttempt = token, 0, now.Add(leastGap), now.Add(endlessRecheck)
		if !token.ExpiresAt.IsZero() {
			s.LastChance = token.ExpiresAt.Add(-min(3*time.Second, token.Lifetime()/10))
			s.NextAttempt = token.IssuedAt.Add(min(jitter(token.Lifetime(), 0.40, 0.55), cmp.Or(jitter(token.RenewWithin, 0.85, 0.95), math.MaxInt64)))
		}
		// A source may hand out a token that is due already, and would hand it out again.
		if s.NextAttempt.Before(s.Earliest) {
			s.NextAttempt = s.Earliest.Add(min(token.Remaining()/4, cmp.Or(token.RenewWithin/32, math.MaxInt64)))
		}
		return
	}

	if s.Failures++; s.Failures == 1 {
		s.FailingSince = now
	}
	doubled := time.Second << min(s.Failures-1, 10)
	pause := jitter(min(doubled, 30*time.Second), 0.5, 1.5)
	hurried := min(pause, jitter(min(time.Duration(s.Failures)*time.Second, CallerGap), 1, 1.25))
	if !fault.IsOutage(err) { // A refusal takes a person to mend.
		pause = jitter(min(20*doubled, 2*time.Minute), 0.5, 1.5)
		hurried = pause
	} else if left := s.LastChance.Sub(now); left > leastGap {
		pause, hurried = min(pause, left), min(hurried, left)
	}
	asked := min(jitter(fault.From(err).RetryAfter, 1, 1.25), longestRetryAfter)
	s.NextAttempt, s.Earliest = now.Add(max(pause, asked)), now.Add(max(hurried, asked))
}

func checkArrival(token exchange.Token) error {
	switch {
	case (&State{Token: token}).ServableFor() > 0:
		return nil
	case token.Value != exchange.Secret{} && token.Lifetime() > 0:
		return &exchange.Error{Code: exchange.IssuerUnavailable, Message: "the token took most of its life to arrive", Hint: "try again"}
	}
	return &exchange.Error{Code: exchange.TokenInvalid, Message: "the token was empty or had expired when it arrived", Hint: "check the issuer's token lifetime"}
}

// Until believes the wall clock when that is further on, as it is after a sleep.
func Until(deadline time.Time) time.Duration {
	return min(time.Until(deadline), time.Until(deadline.Round(0)))
}
