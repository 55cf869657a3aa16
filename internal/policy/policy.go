// Package policy holds the timing rules that the broker and the on-disk cache
// share: when a token may be served, when to renew it, and when to retry.
package policy

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
)

// RenewalGap is the least time between two renewals that callers can cause.
const RenewalGap = 10 * time.Second

// Margin is the last part of a token's life, in which it is never served.
func Margin(token exchange.Token) time.Duration {
	return min(30*time.Second, token.Lifetime()/10)
}

// Serves reports whether token may go to a caller who needs it for minTTL.
func Serves(token exchange.Token, minTTL time.Duration) bool {
	remaining := token.Remaining()
	return token.Value != exchange.Secret{} && remaining > Margin(token) && remaining >= minTTL
}

// CanEverServe reports whether renewing token is worth it for such a caller. A
// minTTL near the whole lifetime would cost an exchange on every call.
func CanEverServe(token exchange.Token, minTTL time.Duration) bool {
	return minTTL <= token.Lifetime()-min(RenewalGap, token.Lifetime()/10)
}

// RenewAfter is between 40% and 55% of a token's life. The jitter breaks up a
// fleet that started together.
func RenewAfter(token exchange.Token, random *rand.Rand) time.Duration {
	return scale(token.Lifetime(), 0.40, 0.55, random)
}

// RetryAfter is the pause after the given number of failures in a row, the last
// of which was err. A refusal takes a person to mend, so it is retried slowly.
func RetryAfter(err error, failures int, random *rand.Rand) time.Duration {
	const longestRetryAfter = 15 * time.Minute
	first, longest := time.Second, 30*time.Second
	var asked time.Duration
	if failure, ok := errors.AsType[*exchange.Error](err); ok {
		asked = min(failure.RetryAfter, longestRetryAfter)
		if failure.Code != exchange.IssuerUnavailable {
			first, longest = 20*time.Second, 2*time.Minute
		}
	}
	backOff := min(first<<min(failures-1, 10), longest)
	return max(scale(backOff, 0.5, 1.5, random), scale(asked, 1, 1.25, random))
}

func scale(d time.Duration, low, high float64, random *rand.Rand) time.Duration {
	return time.Duration(float64(d) * (low + (high-low)*random.Float64()))
}
