package jwt

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// Algorithms are those with a public key. With "none" or an HMAC, anyone could sign.
var Algorithms = []jose.SignatureAlgorithm{
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
}

// FetchKeys returns the public signing keys of a JWK Set. With an error it also returns the reply, if
// one came. It stands in for go-oidc's remote key set, which cannot tell an outage from a bad signature.
func FetchKeys(
	ctx context.Context, web http.RoundTripper, request transport.Request,
) ([]jose.JSONWebKey, *transport.Reply, error) {
	reply, err := transport.Send(ctx, web, request)
	if err != nil {
		return nil, nil, err
	}
	var set struct{ Keys []json.RawMessage }
	if !reply.Decode(&set) || set.Keys == nil {
		return nil, reply, reply.Unexpected()
	}
	var keys []jose.JSONWebKey
	for _, raw := range set.Keys {
		// RFC 7517, section 5: skip the keys that we do not understand.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) == nil && key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			keys = append(keys, key)
		}
	}
	return keys, reply, nil
}
