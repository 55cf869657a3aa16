package harness

import (
	"testing"
	"time"
)

const (
	waitLimit    = 90 * time.Second
	pollInterval = 50 * time.Millisecond
)

// Eventually polls until condition returns nil, and fails the test with the
// last error if that takes too long.
func Eventually(t testing.TB, what string, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(waitLimit)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", waitLimit, what, err)
		}
		time.Sleep(pollInterval)
	}
}
