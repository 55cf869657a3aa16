package harness

import (
	"testing"
	"time"
)

const (
	waitLimit    = 3 * time.Minute
	pollInterval = 50 * time.Millisecond
)

// Eventually polls until condition returns nil, and fails the test with the
// last error if that takes too long.
func Eventually(t testing.TB, what string, condition func() error) {
	t.Helper()
	EventuallyWithin(t, waitLimit, pollInterval, what, condition)
}

// EventuallyWithin is Eventually with another limit and pace.
func EventuallyWithin(t testing.TB, limit, interval time.Duration, what string, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", limit, what, err)
		}
		time.Sleep(interval)
	}
}
