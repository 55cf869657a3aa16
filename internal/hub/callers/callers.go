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
	"strings"
	"sync/atomic"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// requestLimit bounds one question to a platform, with all its tries.
const requestLimit = 4 * time.Second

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
	// Recheck, which only a pod has, asks its cluster again. It wraps ErrRefused once the pod has been
	// deleted. It returns nil for a token that has expired, since the cluster would refuse that either way.
	Recheck func(context.Context) error
}

// A platform is a Config, with what the hub has learned from its server.
type platform struct {
	Config
	web  http.RoundTripper
	keys atomic.Pointer[fetchedKeys]
	// fetching is a lock that a caller can give up waiting for.
	fetching chan struct{}
	reviews  *reviews
}

// A Verifier checks callers' tokens. It is safe for concurrent use, and makes no
// request until it is given a token.
type Verifier struct {
	platforms map[Config]*platform
	issuers   map[string]*platform
	clusters  []*platform
}

// New returns a Verifier for these platforms. Those that previous has too keep their keys and verdicts.
func New(configs []Config, previous *Verifier) *Verifier {
	v := &Verifier{platforms: map[Config]*platform{}, issuers: map[string]*platform{}}
	for _, config := range configs {
		p := cmp.Or(previous, v).platforms[config]
		if p == nil {
			pool := transport.NewPool(transport.Route{CAFile: config.CAFile}, func(t *http.Transport) {
				// Otherwise dials outlive their requests, and pile up on a slow server.
				t.MaxConnsPerHost = 3 * maxConcurrent
			})
			p = &platform{
				Config: config, web: cmp.Or[http.RoundTripper](config.Transport, pool),
				fetching: make(chan struct{}, 1), reviews: newReviews(),
			}
			p.keys.Store(new(fetchedKeys))
		}
		if v.platforms[config] = p; config.Token.IsSet() {
			v.clusters = append(v.clusters, p)
		} else {
			v.issuers[config.URL] = p
		}
	}
	return v
}

// Verify returns whose token this is. With an error, the Identity holds what a
// good signature vouched for, which is for the log alone.
//
// hasGrant decides no access. It lets those who have a grant go first when an
// API server must be spared.
func (v *Verifier) Verify(ctx context.Context, raw string, hasGrant func(Identity) bool) (Identity, error) {
	t, err := parse(raw)
	if err != nil {
		return Identity{}, err
	}
	// Some issuers end their name with a slash, which the settings drop.
	claimedIssuer := t.claims.One("iss")
	if issuer, ok := v.issuers[strings.TrimSuffix(claimedIssuer, "/")]; ok {
		if err := issuer.checkSignature(ctx, t); err != nil {
			return Identity{Caller: issuer.Name}, err
		}
		return Identity{Caller: issuer.Name, Subject: t.claims.One("sub"), Claims: t.claims}, t.check(issuer.Audience)
	}
	if len(v.clusters) > 0 && strings.HasPrefix(t.claims.One("sub"), accountPrefix) {
		return v.verifyPod(ctx, t, hasGrant)
	}
	return Identity{}, refused(fmt.Sprintf("no caller has the issuer %.200q", text.Safe(claimedIssuer)))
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
