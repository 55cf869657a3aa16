package callers

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

const accountPrefix = "system:serviceaccount:"

// Every ServiceAccount may read the API server's keys by default, but a cluster
// can forbid that, and has none to show if its issuer is not an https:// URL.
var errKeysUnpublished = errors.New("the API server does not show the hub /openid/v1/jwks")

// verifyPod admits a pod only on its cluster's TokenReview. It checks the signature first, so that
// a forgery never reaches the API server and one cluster never sees the tokens of another.
func (v *Verifier) verifyPod(ctx context.Context, t *token, hasGrant func(Identity) bool) (Identity, error) {
	cluster, err := v.signerOf(ctx, t)
	isSigned := err == nil
	claimed := Identity{Caller: cluster.Name}
	if !isSigned && (len(v.clusters) > 1 || !errors.Is(err, errKeysUnpublished)) {
		return claimed, err
	}
	// A signed token has many spellings, and they share one review. Without the
	// keys, only the whole token says that it is the one which was reviewed.
	key, podName := []byte(t.raw), t.podName()
	if isSigned {
		key, claimed = append([]byte("signed "), t.payload...), cluster.identity(pod{t.claims.One("sub"), podName})
	}
	switch err := t.check(cluster.Audience); {
	case err != nil:
		return claimed, err
	case len(t.claims["aud"]) > 1:
		return claimed, refused("it is for other audiences too, which could replay it")
	case podName == "":
		return claimed, refused("it is not bound to a pod")
	}
	request := reviewRequest{key: sha256.Sum256(key), isSigned: isSigned, hasGrant: isSigned && hasGrant(claimed)}
	review := func() (pod, error) { return cluster.review(t) }
	reviewed, err := cluster.reviews.get(ctx, request, review)
	if err != nil {
		return claimed, err
	}
	identity := cluster.identity(reviewed)
	identity.Recheck = func(ctx context.Context) (err error) {
		if expiry, _ := t.time("exp"); time.Now().Before(expiry) {
			_, err = cluster.reviews.get(ctx, request, review)
		}
		return err
	}
	return identity, nil
}

// signerOf finds the cluster whose key signed the token. The issuer's name would
// not do, since most clusters keep the same default.
func (v *Verifier) signerOf(ctx context.Context, t *token) (*platform, error) {
	for _, c := range v.clusters {
		if settled, err := c.keys.Load().verify(t); settled && err == nil {
			return c, nil
		}
	}
	type answer struct {
		cluster *platform
		err     error
	}
	answers := make(chan answer, len(v.clusters))
	for _, c := range v.clusters {
		go func() { answers <- answer{c, c.checkSignature(ctx, t)} }()
	}
	var worst answer
	for range v.clusters {
		switch next := <-answers; {
		case next.err == nil:
			return next.cluster, nil
		case worst.err == nil || !errors.Is(next.err, ErrRefused):
			worst = next // A cluster that did not answer may be the signer.
		}
	}
	return worst.cluster, worst.err
}

func (t *token) podName() string {
	var claims struct {
		Kubernetes struct{ Pod struct{ Name string } } `json:"kubernetes.io"`
	}
	_ = json.Unmarshal(t.payload, &claims) // Any other shape leaves the name empty.
	return claims.Kubernetes.Pod.Name
}

// A pod is the user name of its ServiceAccount, and its own name.
type pod struct{ user, name string }

func (p *platform) identity(reviewed pod) Identity {
	namespace, account, _ := strings.Cut(strings.TrimPrefix(reviewed.user, accountPrefix), ":")
	return Identity{Caller: p.Name, Subject: reviewed.user, Claims: grants.PodClaims(namespace, account, reviewed.name)}
}

type tokenReview struct {
	APIVersion string     `json:"apiVersion"`
	Kind       string     `json:"kind"`
	Spec       reviewSpec `json:"spec"`
}

type reviewSpec struct {
	Token     string   `json:"token"`
	Audiences []string `json:"audiences"`
}

type reviewStatus struct {
	Authenticated bool
	Audiences     []string
	Error         string
	User          struct {
		Username string
		Extra    jwt.Claims
	}
}

// review has a time limit of its own, since other calls with the same token share the result.
func (p *platform) review(t *token) (pod, error) {
	ctx, cancel := context.WithTimeout(context.Background(), requestLimit)
	defer cancel()
	request, err := p.newRequest(p.URL + "/apis/authentication.k8s.io/v1/tokenreviews")
	if err != nil {
		return pod{}, err
	}
	// The hub's own token is made for the API server, and so shows that server's audience.
	if own, err := parse(request.Bearer); err == nil && slices.Contains(own.claims["aud"], p.Audience) {
		return pod{}, errors.New("hub.url is an audience of the API server, so every pod's default token would pass")
	}
	request.JSON = tokenReview{"authentication.k8s.io/v1", "TokenReview", reviewSpec{t.raw, []string{p.Audience}}}
	var answer struct{ Status reviewStatus }
	switch reply, err := transport.Send(ctx, p.web, request); {
	case err != nil:
		return pod{}, err
	case reply.Status == http.StatusForbidden:
		return pod{}, fmt.Errorf("%w: let the hub's ServiceAccount create tokenreviews", reply.Unexpected())
	case !reply.Decode(&answer):
		return pod{}, reply.Unexpected()
	}
	status := answer.Status
	reviewed := pod{status.User.Username, status.User.Extra.One("authentication.kubernetes.io/pod-name")}
	switch {
	case !status.Authenticated:
		return pod{}, refused("the API server says " + text.Quoted(status.Error, t.raw))
	case !slices.Contains(status.Audiences, p.Audience):
		// An authenticator that knows nothing of audiences answers like this.
		return pod{}, refused("the API server did not confirm its audience")
	case !strings.HasPrefix(reviewed.user, accountPrefix) || reviewed.name == "":
		return pod{}, refused("the API server does not know it as a pod's")
	}
	return reviewed, nil
}
