package testkit

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

// A Load is a steady stream of callers who ask for the token of target kubernetes.
// It fails the test if one is refused while a good token is cached.
type Load struct {
	t  testing.TB
	mu sync.Mutex
	// goodUntil is when the newest token enters the margin in which it is not served.
	goodUntil    time.Time
	tokens       map[string]bool
	failures     []*client.Error
	failing      bool
	brokerMayDie bool
	stop         func()
}

// StartLoad runs until Stop or the end of the test. lifetime is that of the tokens.
func StartLoad(t testing.TB, dir string, lifetime time.Duration) *Load {
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	l := &Load{t: t, tokens: map[string]bool{}, stop: func() { cancel(); callers.Wait() }}
	t.Cleanup(l.Stop)
	for range 3 {
		callers.Go(func() {
			for pace := time.Tick(40 * time.Millisecond); ctx.Err() == nil; <-pace {
				l.call(ctx, dir, lifetime)
			}
		})
	}
	return l
}

func (l *Load) call(ctx context.Context, dir string, lifetime time.Duration) {
	l.mu.Lock()
	goodUntil := l.goodUntil
	l.mu.Unlock()
	token, err := client.Client{Dir: dir}.Token(ctx, "kubernetes", 0)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		l.tokens[token.Token], l.failing = true, false
		l.goodUntil = token.ExpiresAt.Add(-min(30*time.Second, lifetime/10))
	} else if failure, ok := errors.AsType[*client.Error](err); ok {
		l.failures, l.failing = append(l.failures, failure), true
		if time.Now().Before(goodUntil) && (failure.Code != client.NoBroker || !l.brokerMayDie) {
			l.t.Errorf("a caller failed while a good token was cached: %v", err)
		}
	}
}

func (l *Load) await(what string, holds func() bool) {
	l.t.Helper()
	Eventually(l.t, what, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return holds()
	})
}

// AwaitNewToken waits until callers get a token that none has had yet.
func (l *Load) AwaitNewToken() {
	l.t.Helper()
	l.mu.Lock()
	seen := len(l.tokens)
	l.mu.Unlock()
	l.await("a new token", func() bool { return len(l.tokens) > seen })
}

// AwaitServed waits until callers get tokens.
func (l *Load) AwaitServed() {
	l.t.Helper()
	l.await("callers to be served", func() bool { return len(l.tokens) > 0 && !l.failing })
}

// AwaitFailure waits until callers fail, and returns the first failure.
func (l *Load) AwaitFailure() *client.Error {
	l.t.Helper()
	var first *client.Error
	l.await("callers to fail", func() bool {
		if len(l.failures) > 0 {
			first = l.failures[0]
		}
		return first != nil
	})
	return first
}

// ExpectNoBroker is for a test that kills the broker, and its cache with it.
func (l *Load) ExpectNoBroker() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.brokerMayDie = true
}

// Stop waits for the callers to end.
func (l *Load) Stop() { l.stop() }

// WantOnly stops the load, and fails the test if a caller failed with another code.
// A caller who has no answer within 10 s fails with NoBroker.
func (l *Load) WantOnly(codes ...client.Code) {
	l.t.Helper()
	l.Stop()
	for _, failure := range l.failures {
		if !slices.Contains(codes, failure.Code) {
			l.t.Fatalf("a caller got %s, want one of %q: %s", failure.Code, codes, failure.Message)
		}
	}
}
