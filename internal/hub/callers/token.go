package callers

import (
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/json"
	josejwt "github.com/go-jose/go-jose/v4/jwt"

	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

const (
	// maxTokenSize is the limit for a caller's token. Real ones have 1 or 2 KiB.
	maxTokenSize = 16 << 10
	// leeway is how far the clocks of an issuer and the hub may differ.
	leeway = 30 * time.Second
)

// A token is a JWT that has been parsed and not yet believed.
type token struct {
	josejwt.Claims
	Kubernetes struct {
		Pod struct {
			Name string `json:"name"`
		} `json:"pod"`
	} `json:"kubernetes.io"`

	raw     string
	signed  *jose.JSONWebSignature
	payload []byte
}

func parse(raw string) (*token, error) {
	if len(raw) > maxTokenSize || !text.IsToken(raw) {
		return nil, refused("it is missing, holds spaces or control characters, or is past the limit of 16 KiB")
	}
	signed, err := jose.ParseSignedCompact(raw, jwt.Algorithms)
	if err != nil {
		return nil, refused("it is not a JWT signed with a public key")
	}
	t := &token{raw: raw, signed: signed, payload: signed.UnsafePayloadWithoutVerification()}
	// Unlike encoding/json, this one heeds the case of a name, and refuses a claim that is given twice.
	if json.Unmarshal(t.payload, t) != nil {
		return nil, refused("its claims are malformed")
	}
	return t, nil
}

// check makes sure that the token is for this hub, and for now.
func (t *token) check(audience string) error {
	switch err := t.ValidateWithLeeway(josejwt.Expected{}, leeway); {
	case !t.Audience.Contains(audience):
		return refused(fmt.Sprintf("its audience is %.200q, not %q", text.Safe(text.Brief(t.Audience)), audience))
	case t.Expiry == nil:
		return refused("it has no expiry")
	case err != nil:
		return refused(err.Error())
	}
	return nil
}

// isSignedBy ignores the keys' IDs, since an issuer has few keys and only the signature counts.
func (t *token) isSignedBy(key jose.JSONWebKey) bool {
	_, err := t.signed.Verify(key.Key)
	return err == nil
}
