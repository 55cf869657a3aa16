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

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

const accountPrefix = "system:serviceaccount:"

// Every ServiceAccount may read the API server's keys by default, but a cluster
// can forbid that, and has none to show if its issuer is not an https:// URL.
var errKeysUnpublished = errors.New("the API server does not show the hub /openid/v1/jwks")

// A cluster is a caller of kind kubernetes. Only its TokenReview admits a pod.
// The hub checks the signature first, so that a forgery never reaches the API
// server and one cluster never sees the tokens of another.
type cluster struct {
	remote
	audience string
	keys     *keySet
	reviews  *reviews
}

func newCluster(config Config, audience string) *cluster {
	c := &cluster{remote: newRemote(config), audience: audience, reviews: newReviews()}
	c.keys = newKeySet(c.fetchKeys)
	return c
}

func (c *cluster) fetchKeys(ctx context.Context) ([]jose.JSONWebKey, error) {
	keys, err := fetchKeys(ctx, c.remote, c.URL+"/openid/v1/jwks")
	if hasStatus(err, http.StatusForbidden) || hasStatus(err, http.StatusNotFound) {
		return nil, errKeysUnpublished
	}
	return keys, err
}

func hasStatus(err error, status int) bool {
	reply, ok := errors.AsType[*statusError](err)
	return ok && reply.status == status
}

func (v *Verifier) verifyPod(ctx context.Context, t *token, isGranted func(Identity) bool) (Identity, error) {
	c, err := v.signerOf(ctx, t)
	isSigned := err == nil
	if !isSigned && (len(v.clusters) > 1 || !errors.Is(err, errKeysUnpublished)) {
		return Identity{Caller: c.Name}, err
	}
	// A signed token has many spellings, and they share one review. Without the
	// keys, only the whole token says that it is the one which was reviewed.
	request := reviewRequest{key: sha256.Sum256([]byte(t.raw))}
	claimed := Identity{Caller: c.Name}
	podName := t.podName()
	if isSigned {
		claimed = c.identity(pod{t.claims.One("sub"), podName})
		request = reviewRequest{key: sha256.Sum256(append([]byte("signed "), t.payload...)), isSigned: true, isGranted: isGranted(claimed)}
	}
	switch err := t.checkClaims(v.audience); {
	case err != nil:
		return claimed, err
	case len(t.claims["aud"]) > 1:
		return claimed, refused("it is for other audiences too, which could replay it")
	case podName == "":
		return claimed, refused("it is not bound to a pod")
	}
	reviewed, err := c.reviews.get(ctx, request, func() (pod, error) { return c.review(ctx, t) })
	if err != nil {
		return claimed, err
	}
	return c.identity(reviewed), nil
}

// signerOf finds the cluster whose key signed the token. The issuer's name would
// not do, since most clusters keep the same default.
func (v *Verifier) signerOf(ctx context.Context, t *token) (*cluster, error) {
	for _, c := range v.clusters {
		if settled, err := c.keys.latest.Load().verify(t); settled && err == nil {
			return c, nil
		}
	}
	type verdict struct {
		cluster *cluster
		err     error
	}
	verdicts := make(chan verdict, len(v.clusters))
	for _, c := range v.clusters {
		go func() { verdicts <- verdict{c, c.keys.verify(ctx, t)} }()
	}
	var worst verdict
	for range v.clusters {
		switch next := <-verdicts; {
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

func (c *cluster) identity(p pod) Identity {
	namespace, account, _ := strings.Cut(strings.TrimPrefix(p.user, accountPrefix), ":")
	return Identity{Caller: c.Name, Subject: p.user, Claims: grants.PodClaims(namespace, account, p.name)}
}

type tokenReview struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Spec       struct {
		Token     string   `json:"token"`
		Audiences []string `json:"audiences"`
	} `json:"spec"`
	Status struct {
		Authenticated bool     `json:"authenticated"`
		Audiences     []string `json:"audiences"`
		Error         string   `json:"error"`
		User          struct {
			Username string              `json:"username"`
			Extra    map[string][]string `json:"extra"`
		} `json:"user"`
	} `json:"status,omitzero"`
}

func (c *cluster) review(ctx context.Context, t *token) (pod, error) {
	if c.isAPIServersAudience() {
		return pod{}, errors.New("hub.url is an audience of the API server, so every pod's default token would pass")
	}
	request := tokenReview{APIVersion: "authentication.k8s.io/v1", Kind: "TokenReview"}
	request.Spec.Token, request.Spec.Audiences = t.raw, []string{c.audience}
	body, _ := json.Marshal(request) // Strings always encode.
	reply, err := call[tokenReview](ctx, c.remote, c.URL+"/apis/authentication.k8s.io/v1/tokenreviews", body)
	status := reply.Status
	extra := jwt.Claims(status.User.Extra)
	reviewed := pod{status.User.Username, extra.One("authentication.kubernetes.io/pod-name")}
	switch {
	case hasStatus(err, http.StatusForbidden):
		return pod{}, fmt.Errorf("%w: let the hub's ServiceAccount create tokenreviews", err)
	case err != nil:
		return pod{}, err
	case !status.Authenticated:
		return pod{}, refused("the API server says %s", text.Quoted(status.Error, t.raw))
	case !slices.Contains(status.Audiences, c.audience):
		// An authenticator that knows nothing of audiences answers like this.
		return pod{}, refused("the API server did not confirm its audience")
	case !strings.HasPrefix(reviewed.user, accountPrefix) || reviewed.name == "":
		return pod{}, refused("the API server does not know it as a pod's")
	}
	return reviewed, nil
}

// isAPIServersAudience looks at the hub's own token, which is made for the API server.
func (c *cluster) isAPIServersAudience() bool {
	own, _ := c.Token() // The review reports a token that cannot be read.
	t, err := parse(own.Reveal())
	return err == nil && slices.Contains(t.claims["aud"], c.audience)
}
