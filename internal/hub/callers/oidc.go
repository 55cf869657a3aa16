package callers

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// An issuer is a caller of kind oidc, such as the token service of a CI system.
type issuer struct {
	remote
	keys *keySet
}

func newIssuer(config Config) *issuer {
	i := &issuer{remote: newRemote(config)}
	i.keys = newKeySet(i.discoverKeys)
	return i
}

func (i *issuer) verify(ctx context.Context, t *token, audience string) (Identity, error) {
	if err := i.keys.verify(ctx, t); err != nil {
		return Identity{Caller: i.Name}, err
	}
	identity := Identity{Caller: i.Name, Subject: t.claims.One("sub"), Claims: t.claims}
	return identity, t.checkClaims(audience)
}

// discoverKeys reads the discovery document each time, since keys can move.
func (i *issuer) discoverKeys(ctx context.Context) ([]jose.JSONWebKey, error) {
	document, err := call[struct {
		Issuer  string `json:"issuer"`
		KeysURL string `json:"jwks_uri"`
	}](ctx, i.remote, i.URL+"/.well-known/openid-configuration", nil)
	switch {
	case err != nil:
		return nil, err
	case strings.TrimSuffix(document.Issuer, "/") != i.URL:
		return nil, fmt.Errorf("the issuer at %s calls itself %.200q", i.URL, text.Safe(document.Issuer))
	case !strings.HasPrefix(document.KeysURL, "https://"):
		return nil, fmt.Errorf("the issuer at %s has no jwks_uri that starts with https://", i.URL)
	}
	return fetchKeys(ctx, i.remote, document.KeysURL)
}
