// Package budget divides the 10 s within which a caller has a token or a cause.
// Each layer gives up a little before the one around it, so that the caller
// hears the innermost, most exact cause.
package budget

import (
	"context"
	"time"
)

// The limits of one call, from the outside in.
const (
	// Call bounds a request to a running broker.
	Call = 10*time.Second - 200*time.Millisecond
	// Wait bounds a caller's wait for a token. It leaves room for one Glance.
	Wait = Call - Glance
	// Attempt bounds a source.
	Attempt = Wait - 500*time.Millisecond
	// Exchange bounds the requests to an issuer.
	Exchange = Attempt - 500*time.Millisecond

	// Glance bounds a question that needs no network, such as which targets a broker has.
	Glance = 800 * time.Millisecond
	// Retry is how long after its arrival a caller may still wait for an attempt to begin.
	Retry = 5 * time.Second
	// EarlyRenewal bounds the wait of a caller who has a good token to fall back on.
	EarlyRenewal = 2 * time.Second
	// Revoke bounds the revocations at a broker's end. They begin at once, since a pod may have only 1 s.
	Revoke = 3 * time.Second
	// Doctor bounds a whole run of doctor.
	Doctor = 110 * time.Second
)

// Poll is how often token files and a hub's settings are read again. Kubernetes replaces
// a file by swapping a link above it, which a watch on the file would miss.
const Poll = time.Second

// Sleep waits for pause or for the end of ctx, and reports whether ctx is still good.
func Sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Until is time.Until by whichever clock says that more time has passed. The monotonic
// clock stops while a laptop sleeps, and the wall clock can be set back.
func Until(deadline time.Time) time.Duration {
	return min(time.Until(deadline), time.Until(deadline.Round(0)))
}
