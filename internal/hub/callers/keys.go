package callers

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const (
	// fetchLimit bounds one fetch, with all its tries.
	fetchLimit = 4 * time.Second
	// fetchGap is the least time between two fetches, however many tokens name unknown keys.
	fetchGap = 2 * time.Second
	// Keys in use are fetched again after keysFresh, so that a withdrawn one stops
	// working. While that fails it is tried after keysRetry, and the old keys serve
	// until keysStale.
	keysFresh = 5 * time.Minute
	keysRetry = 30 * time.Second
	keysStale = time.Hour
)

// fetchedKeys is the outcome of the latest attempt, with the latest good keys.
type fetchedKeys struct {
	keys               []jose.JSONWebKey
	err                error
	fetched, attempted time.Time
}

// checkSignature makes a token that no known key has signed wait for a fetch that begins after its
// arrival. So a flood of such tokens costs the issuer little, and still cannot hide a rotation.
func (p *platform) checkSignature(ctx context.Context, t *token) error {
	arrived := time.Now()
	if settled, err := p.keys.Load().verify(t); settled {
		return err
	}
	if p.fetching.Acquire(ctx, 1) != nil {
		return errors.New("the issuer's keys did not come in time")
	}
	defer p.fetching.Release(1)
	latest := p.keys.Load()
	settled, err := latest.verify(t)
	if settled || !latest.attempted.Before(arrived) {
		return err
	}
	time.Sleep(time.Until(latest.attempted.Add(fetchGap)))
	next := *latest
	next.attempted = time.Now()
	keys, err := p.fetchKeys()
	if next.err = err; err == nil {
		next.keys, next.fetched = keys, next.attempted
	}
	p.keys.Store(&next)
	_, err = next.verify(t)
	return err
}

// verify reports the verdict of these keys, and whether it holds without a new fetch.
func (f *fetchedKeys) verify(t *token) (settled bool, err error) {
	age := time.Since(f.fetched)
	isFailing := f.err != nil && time.Since(f.attempted) < keysRetry
	if age < keysStale && slices.ContainsFunc(f.keys, t.isSignedBy) {
		return age < keysFresh || isFailing, nil
	}
	if f.err != nil {
		return isFailing && errors.Is(f.err, errKeysUnpublished), f.err
	}
	return false, refused("its signature matches none of the issuer's keys")
}

// fetchKeys has a time limit of its own, since other callers share the result.
func (p *platform) fetchKeys() ([]jose.JSONWebKey, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchLimit)
	defer cancel()
	request, err := p.newRequest(p.URL + "/openid/v1/jwks")
	if !p.Token.IsSet() {
		request, err = p.discover(ctx)
	}
	if err != nil {
		return nil, err
	}
	keys, reply, err := jwt.FetchKeys(ctx, p.web, request)
	isHidden := reply != nil && (reply.Status == http.StatusForbidden || reply.Status == http.StatusNotFound)
	if isHidden && p.Token.IsSet() {
		return nil, errKeysUnpublished
	}
	return keys, err
}

// discover returns the request for an issuer's keys. It asks each time, since keys can move.
func (p *platform) discover(ctx context.Context) (transport.Request, error) {
	request, _ := p.newRequest(p.URL + "/.well-known/openid-configuration") // An issuer has no token to read.
	var document struct {
		Issuer  string `json:"issuer"`
		KeysURL string `json:"jwks_uri"`
	}
	switch reply, err := transport.Send(ctx, p.web, request); {
	case err != nil:
		return request, err
	case !reply.Decode(&document):
		return request, reply.Unexpected()
	case strings.TrimSuffix(document.Issuer, "/") != p.URL, !strings.HasPrefix(document.KeysURL, "https://"):
		return request, fmt.Errorf("the issuer must call itself %s and have a jwks_uri that starts with https://; "+
			"it calls itself %.200q", p.URL, text.Safe(document.Issuer))
	}
	return p.newRequest(document.KeysURL)
}
