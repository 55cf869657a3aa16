// Package standalone serves commands when no broker runs. Each process exchanges
// for itself, and they share tokens and failures through a private cache.
package standalone

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/policy"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

const (
	waitLimit = 9 * time.Second
	// There is no background to renew in, so one caller does it, but gives up soon
	// while it has a good token to fall back on.
	earlyRenewalLimit = 2 * time.Second
	// A person is at the keyboard, mending the cause and trying again.
	longestPause = 5 * time.Second
)

// A Broker answers as a running one would.
type Broker struct {
	config *config.Config
	issuer *source.Issuer
}

// New does no I/O.
func New(c *config.Config) *Broker { return &Broker{c, source.NewIssuer(c.IssuerCA)} }

// Targets describes the targets, and stores their CA files where tools can read them.
func (b *Broker) Targets(context.Context) ([]client.Target, error) {
	var targets []client.Target
	for _, t := range b.config.Targets {
		described := t.Describe()
		switch {
		case t.ProxyAddr != "":
			described.URL, described.Upstream = "", t.URL
		case len(t.CA) > 0:
			var err error
			if described.CAFile, err = files.Dir(b.config.Dir).Store("ca", t.CA); err != nil {
				return nil, err
			}
		}
		targets = append(targets, described)
	}
	return targets, nil
}

// Token returns a token with at least minTTL left, within 10 s.
func (b *Broker) Token(ctx context.Context, name string, minTTL time.Duration) (client.Token, error) {
	target, err := b.config.Target(name)
	if err != nil {
		return client.Token{}, err
	}
	if target.ProxyAddr != "" {
		return client.Token{}, fault.NeedsProxy(name)
	}
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	token, err := b.token(ctx, target, minTTL)
	if err != nil {
		return client.Token{}, fmt.Errorf("target %s: %w", name, err)
	}
	return source.Deliver(token), nil
}

func (b *Broker) token(ctx context.Context, target config.Target, minTTL time.Duration) (exchange.Token, error) {
	from, err := source.NewSource(target, b.issuer)
	if err != nil {
		return exchange.Token{}, err
	}
	secrets, err := from.Secrets()
	if err != nil {
		return exchange.Token{}, err
	}
	fetch := func(ctx context.Context) (exchange.Token, error) { return from.FetchWith(ctx, secrets) }
	if target.Static {
		return fetch(ctx)
	}

	cache := openCache(b.config, target, secrets)
	cached := cache.read()
	if cached.settles(minTTL) {
		return cached.answer(minTTL)
	}
	lockWait := waitLimit
	if policy.Serves(cached.token(), minTTL) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, earlyRenewalLimit)
		defer cancel()
		lockWait = 0
	}
	unlock, err := cache.lock(ctx, lockWait)
	if errors.Is(err, files.ErrLocked) {
		cached.Failure = &exchange.Error{
			Code: exchange.IssuerUnavailable, Message: "another tokenbroker process is still waiting for the issuer", Hint: "try again",
		}
		return cached.answer(minTTL)
	}
	// Any other error means that there is no cache to be had, as on a read-only disk. That costs only exchanges.
	if err == nil {
		defer unlock()
		if cached = cache.read(); cached.settles(minTTL) {
			return cached.answer(minTTL)
		}
	}
	token, fetchErr := fetch(ctx)
	cached.record(token, fetchErr)
	if err == nil && !errors.Is(ctx.Err(), context.Canceled) {
		cache.write(cached)
	}
	return cached.answer(minTTL)
}

// settles reports whether the entry answers a caller without an exchange.
func (e *entry) settles(minTTL time.Duration) bool {
	token, due := e.token(), !time.Now().Before(e.NextAttempt)
	if policy.Serves(token, minTTL) {
		return !due
	}
	return !due && (e.Failure != nil || !policy.CanEverServe(token, minTTL))
}

func (e *entry) answer(minTTL time.Duration) (exchange.Token, error) {
	switch token := e.token(); {
	case policy.Serves(token, minTTL):
		return token, nil
	case e.Failure != nil && policy.CanEverServe(token, minTTL):
		return exchange.Token{}, e.Failure
	default:
		return exchange.Token{}, fmt.Errorf("%w: they last %s", broker.ErrTTLTooLong, token.Lifetime().Round(time.Second))
	}
}

func (e *entry) record(token exchange.Token, err error) {
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	e.WrittenAt = time.Now()
	if err == nil {
		*e = entry{
			Token: token.Value.Reveal(), IssuedAt: token.IssuedAt, ExpiresAt: token.ExpiresAt,
			WrittenAt: e.WrittenAt, NextAttempt: token.IssuedAt.Add(policy.RenewAfter(token, random)),
		}
		return
	}
	e.Failure, _ = errors.AsType[*exchange.Error](err)
	e.Failures++
	pause := policy.RetryAfter(err, e.Failures, random)
	if e.Failure.RetryAfter == 0 && !policy.Serves(e.token(), 0) {
		pause = min(pause, longestPause)
	}
	e.NextAttempt = e.WrittenAt.Add(pause)
}

// Doctor checks the named targets, or all.
func (b *Broker) Doctor(ctx context.Context, names ...string) (client.Report, error) {
	targets, err := b.config.Select(names)
	if err != nil {
		return client.Report{}, err
	}
	issuer := source.NewIssuer(b.config.IssuerCA)
	var patients []doctor.Patient
	for _, target := range targets {
		from, err := source.NewSource(target, issuer)
		if err != nil {
			return client.Report{}, err
		}
		patients = append(patients, doctor.Patient{Source: from, Fetch: from.Fetch})
	}
	return doctor.Examine(ctx, b.config, patients), nil
}
