package callers

import (
	"context"
	"errors"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
)

const accountPrefix = "system:serviceaccount:"

// Every ServiceAccount may read the API server's keys by default, but a cluster
// can forbid that, and has none to show if its issuer is not an https:// URL.
var errKeysUnpublished = errors.New("the API server does not show the hub /openid/v1/jwks")

// verifyPod admits a pod only on its cluster's TokenReview. It checks the signature first, so that
// a forgery never reaches the API server and one cluster never sees the tokens of another.
func (v Verifier) verifyPod(ctx context.Context, t *token, hasGrant func(Identity) bool) (Identity, error) {
	cluster, err := v.signerOf(ctx, t)
	isSigned := err == nil
	unknown := Identity{Caller: cluster.Name}
	if !isSigned && (len(v.clusters) > 1 || !errors.Is(err, errKeysUnpublished)) {
		return unknown, err
	}
	namespace, account, _ := strings.Cut(strings.TrimPrefix(t.Subject, accountPrefix), ":")
	pod := cluster.identity(t, grants.PodClaims(namespace, account, t.Kubernetes.Pod.Name))
	err = cluster.confirm(ctx, t, isSigned, isSigned && hasGrant(pod))
	if err != nil && !isSigned {
		return unknown, err
	}
	return pod, err
}

// confirm makes sure that the token is for this hub alone, and that its pod is still there.
func (p *platform) confirm(ctx context.Context, t *token, isSigned, hasGrant bool) error {
	switch err := t.check(p.Audience); {
	case err != nil:
		return err
	case len(t.Audience) > 1:
		return refused("it is for other audiences too, which could replay it")
	case t.Kubernetes.Pod.Name == "":
		return refused("it is not bound to a pod")
	}
	v := p.verdictOn(t, isSigned, hasGrant)
	if v == nil {
		return errors.New("too many tokens without a known grant wait for a TokenReview")
	}
	select {
	case <-v.done:
		return v.err
	case <-ctx.Done():
		return errReviewLate
	}
}

// signerOf finds the cluster whose key signed the token. The issuer's name would
// not do, since most clusters keep the same default.
func (v Verifier) signerOf(ctx context.Context, t *token) (*platform, error) {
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
