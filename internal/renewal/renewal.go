// Package renewal decides whether a caller is served, waits for a renewal or is
// told why not. A daemon and the cache on disk both follow it, and differ only in
// where they keep the State and who makes the attempts.
package renewal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// ErrTTLTooLong means that no token of this target will ever last as long as a caller needs.
var ErrTTLTooLong error = fault.Usage("tokens do not last as long as was asked",
	"ask for less with --min-ttl; for work that outlasts a token, go through the proxy")

// ErrLate is the cause for a caller who has waited in vain, when no other is known.
var ErrLate error = fault.New(fault.IssuerUnavailable, "no token came in time",
	"check that the issuer is up; tokenbroker keeps retrying")

// A State is all that is known about one target's token.
type State struct {
	Token exchange.Token
	// Err is why the last attempt failed. A good Token may outlast it.
	Err error
	// UnderWay means that an attempt has begun, and InBackground that those which are due need no caller.
	UnderWay, InBackground bool
	// Need is for the next attempt.
	Need Need
	Schedule
}

// ServableFor is how much longer the token may be handed out. The last 30 s or
// tenth of its life, whichever is less, do not count.
func (s *State) ServableFor() time.Duration {
	switch {
	case s.Token.Value == exchange.Secret{}:
		return 0
	case s.Token.ExpiresAt.IsZero() && s.Err != nil:
		return budget.Until(s.FailingSince.Add(endlessGrace))
	}
	return s.Token.Remaining() - min(30*time.Second, s.Token.Lifetime()/10)
}

// decide gives the answer as things stand, to a caller who has waited so long and
// sat through so many attempts. It also says whether another is worth waiting for.
func (s *State) decide(
	minTTL, waited time.Duration, attempts int,
) (token exchange.Token, worthAnAttempt bool, err error) {
	// A minTTL near the whole lifetime would cost an exchange on every call.
	longest := s.Token.Lifetime() - min(CallerGap, s.Token.Lifetime()/10)
	switch servable := s.ServableFor() > 0; {
	case servable && s.Token.Remaining() >= minTTL:
		return s.Token, attempts == 0 && !s.InBackground && budget.Until(s.NextAttempt) <= 0, nil
	case minTTL > longest, servable && attempts > 1 && s.Err == nil:
		return token, false, fmt.Errorf("%w: they last %s, and less the time to renew one, that leaves %s at most",
			ErrTTLTooLong, s.Token.Lifetime().Round(time.Second), min(longest, minTTL-1).Truncate(time.Second))
	case s.Err == nil, s.UnderWay && attempts == 0:
		// An attempt that was under way already did not know of this caller's Need.
		return token, attempts == 0 || servable, cmp.Or(s.Err, ErrLate)
	case !fault.IsOutage(s.Err):
		return token, attempts == 0 && budget.Until(s.Earliest) <= 0, s.Err
	}
	// One passing fault is no cause, so a caller sits through the first failure of an outage.
	return token, (attempts == 0 || s.Failures == 1) && waited+budget.Until(s.Earliest) <= budget.Retry, s.Err
}

// A Holder holds one target's State and makes its attempts.
type Holder interface {
	State() State
	// Attempt returns once an attempt has ended since seen. Unless someone else makes one, it does.
	Attempt(ctx context.Context, seen State) error
}

// Token returns a token with at least minTTL left, or the cause, within budget.Wait.
func Token(ctx context.Context, holder Holder, minTTL time.Duration) (exchange.Token, error) {
	arrived := time.Now()
	for attempts := 0; ; attempts++ {
		state := holder.State()
		token, worthAnAttempt, err := state.decide(minTTL, time.Since(arrived), attempts)
		if !worthAnAttempt {
			return token, err
		}
		patience := budget.Wait
		if err == nil {
			patience = budget.EarlyRenewal
		}
		limited, cancel := context.WithDeadline(ctx, arrived.Add(patience))
		state.Need.MinTTL = minTTL
		interruption := context.DeadlineExceeded
		if state.UnderWay || budget.Sleep(limited, budget.Until(state.Earliest)) {
			interruption = holder.Attempt(limited, state)
		}
		cancel()
		// A caller who had a token is judged again in any case, since that may have died meanwhile.
		if interruption != nil && err != nil {
			if errors.Is(interruption, context.DeadlineExceeded) {
				interruption = cmp.Or(context.Cause(ctx), err)
			}
			return token, interruption
		}
	}
}
