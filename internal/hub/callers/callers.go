// Package callers finds out who is calling the hub, from the token that the
// caller's platform gave it. It calls only the servers that the settings name,
// whatever a token claims.
package callers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// ErrRefused is wrapped by every error that is the token's fault. Any other
// error means that the hub could not find out, and the caller may try again.
var ErrRefused = errors.New("the token is refused")

func refused(reason string) error { return fmt.Errorf("%w: %s", ErrRefused, reason) }

// Config is one platform whose tokens are accepted: a cluster, or an issuer such as a CI system's.
type Config struct {
	Name string
	// URL is the API server or the issuer, and CAFile holds its roots.
	URL, CAFile string
	// Audience is the hub's URL.
	Audience string
	// Token is the hub's own for the API server. Only a cluster has one.
	Token target.Secret
	// Transport, if set, replaces the network. It must be comparable.
	Transport http.RoundTripper
}

// An Identity is a verified caller.
type Identity struct {
	// Caller is the name of the platform that vouches for it.
	Caller  string
	Subject string
	Claims  jwt.Claims
	Expiry  time.Time
}

// A platform is a Config, with what the hub has learned from its server.
type platform struct {
	Config
	web  http.RoundTripper
	keys atomic.Pointer[fetchedKeys]
	// These bound the requests for keys and for TokenReviews.
	fetching, reviewing *semaphore.Weighted
	strangers           *rate.Limiter

	mu       sync.Mutex
	verdicts map[string]*verdict
}

// A Verifier checks callers' tokens. It is safe for concurrent use, and makes no
// request until it is given a token.
type Verifier struct{ issuers, clusters []*platform }

// New returns a Verifier for these platforms. Those that previous has too keep their keys and verdicts.
func New(configs []Config, previous Verifier) (v Verifier) {
	for _, config := range configs {
		if p := previous.platformFor(config); config.Token.IsSet() {
			v.clusters = append(v.clusters, p)
		} else {
			v.issuers = append(v.issuers, p)
		}
	}
	return v
}

// platformFor returns the platform that has this very Config, or else a new one.
func (v Verifier) platformFor(config Config) *platform {
	for _, p := range slices.Concat(v.issuers, v.clusters) {
		if p.Config == config {
			return p
		}
	}
	pool := transport.NewPool(transport.Route{CAFile: config.CAFile}, func(t *http.Transport) {
		// Otherwise dials outlive their requests, and pile up on a slow server.
		t.MaxConnsPerHost = 3 * maxConcurrent
	})
	p := &platform{
		Config: config, web: cmp.Or[http.RoundTripper](config.Transport, pool),
		fetching: semaphore.NewWeighted(1), reviewing: semaphore.NewWeighted(maxConcurrent),
		strangers: rate.NewLimiter(strangerRate, strangerBurst), verdicts: map[string]*verdict{},
	}
	p.keys.Store(new(fetchedKeys))
	return p
}

// Verify returns whose token this is. With an error, the Identity holds what a
// good signature vouched for, which is for the log alone.
//
// hasGrant decides no access. It lets those who have a grant go first when an
// API server must be spared.
func (v Verifier) Verify(ctx context.Context, raw string, hasGrant func(Identity) bool) (Identity, error) {
	t, err := parse(raw)
	if err != nil {
		return Identity{}, err
	}
	for _, issuer := range v.issuers {
		// Some issuers end their name with a slash, which the settings drop.
		if issuer.URL != strings.TrimSuffix(t.Issuer, "/") {
			continue
		}
		if err := issuer.checkSignature(ctx, t); err != nil {
			return Identity{Caller: issuer.Name}, err
		}
		return issuer.identity(t, jwt.ParseClaims(t.payload)), t.check(issuer.Audience)
	}
	if len(v.clusters) > 0 && strings.HasPrefix(t.Subject, accountPrefix) {
		return v.verifyPod(ctx, t, hasGrant)
	}
	return Identity{}, refused(fmt.Sprintf("no caller has the issuer %.200q", text.Safe(t.Issuer)))
}

func (p *platform) identity(t *token, claims jwt.Claims) Identity {
	return Identity{p.Name, t.Subject, claims, t.Expiry.Time()}
}

// newRequest is a request to the platform, with the hub's own token if it is a cluster.
func (p *platform) newRequest(url string) (transport.Request, error) {
	request := transport.Request{Server: url, CASetting: "the caller's ca_file", URL: url, MaxReply: 256 << 10}
	if !p.Token.IsSet() {
		return request, nil
	}
	own, err := source.Read(p.Token)
	request.Bearer = own.Reveal()
	return request, err
}
