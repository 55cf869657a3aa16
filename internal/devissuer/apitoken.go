package devissuer

import (
	"crypto/rand"
	"encoding/json"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// APITokenOptions are those of `kanidm service-account api-token generate`.
type APITokenOptions struct {
	Label string
	// Expiry is zero for a token that never expires.
	Expiry    time.Time
	ReadWrite bool
	// Compact makes the payload the token's ID alone.
	Compact bool
}

type apiToken struct {
	account string
	expiry  time.Time
}

// NewAPIToken issues an API token for an account.
func (iss *Issuer) NewAPIToken(account string, options APITokenOptions) string {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	payload := make([]byte, 16)
	_, _ = rand.Read(payload)
	if !options.Compact {
		claims := struct {
			AccountID string `json:"account_id"`
			TokenID   string `json:"token_id"`
			Label     string `json:"label"`
			Expiry    *int64 `json:"expiry"`
			IssuedAt  int64  `json:"issued_at"`
			Purpose   string `json:"purpose"`
		}{uuidOf(account), formatUUID(payload), options.Label, nil, iss.now().Unix(), "readonly"}
		if !options.Expiry.IsZero() {
			claims.Expiry = new(options.Expiry.Unix())
		}
		if options.ReadWrite {
			claims.Purpose = "readwrite"
		}
		payload = must(json.Marshal(claims))
	}
	key := jose.JSONWebKey{Key: iss.apiTokenKey, KeyID: "api-tokens"}
	token := sign(jose.SigningKey{Algorithm: jose.HS256, Key: key}, "", payload)
	iss.apiTokens[token] = apiToken{account: account, expiry: options.Expiry}
	return token
}

// Revoke destroys an API token.
func (iss *Issuer) Revoke(token string) { iss.locked(func() { delete(iss.apiTokens, token) }) }

func (iss *Issuer) authenticate(token string) (Account, bool) {
	record, ok := iss.apiTokens[token]
	if !ok || !record.expiry.IsZero() && !iss.now().Before(record.expiry) {
		return Account{}, false
	}
	account, ok := iss.accounts[record.account]
	return account, ok
}
