package hub

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/proxy"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A service that refuses every token must not wear out the issuer. So callers can have
// this many tokens of one credential replaced in a row, and after that one in each interval.
const replacementBurst, replacementInterval = 3, 5 * time.Minute

// A credential is one target as one account. Its callers share it, and so do
// the snapshots in which it is unchanged.
type credential struct {
	spec target.Spec
	// proxy is set for a static target, whose token never leaves the hub.
	proxy *proxy.Proxy

	mu           sync.Mutex
	replacements *rate.Limiter
	lastReplaced string
}

func (h *Hub) newCredential(spec target.Spec) (c *credential, err error) {
	c = &credential{spec: spec, replacements: rate.NewLimiter(rate.Every(replacementInterval), replacementBurst)}
	if spec.Credential.Kind == target.Static {
		c.proxy, err = proxy.New(spec, h.Log) // Its idle connections close by themselves once it is dropped.
	}
	return c, err
}

// mayReplace counts each token once, however many callers report it.
func (c *credential) mayReplace(digest string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if digest != c.lastReplaced && c.replacements.Allow() {
		c.lastReplaced = digest
	}
	return digest == c.lastReplaced
}

// tokenOf returns a credential's token for this request's caller.
func (q *request) tokenOf(c *credential) (exchange.Token, error) {
	if c.spec.Credential.Kind == target.Signed {
		return q.signedToken(c.spec)
	}
	id := c.spec.ID()
	token, err := q.hub.engine.Token(q.ctx, id, q.minTTL)
	if errors.Is(err, broker.ErrTTLTooLong) { // The reply's lifetime tells the caller so.
		token, err = q.hub.engine.Token(q.ctx, id, 0)
	}
	if err == nil && q.replaces == text.Digest(token.Value.Reveal()) && c.mayReplace(q.replaces) {
		token, err = q.hub.engine.Replacement(q.ctx, id, token)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = fault.New(fault.IssuerUnavailable, "target "+id+": the issuer did not answer in time",
			"check that the issuer is up, and that the hub may reach it")
	}
	return token, err
}
