package devissuer

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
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
	// Age dates the token back.
	Age time.Duration
}

type apiToken struct {
	account string
	expiry  time.Time
	revoked bool
	// Until then a revoked token still works.
	graceEnds time.Time
}

// Kanidm takes a young token on its signature alone, since the record of it may
// not have replicated yet. A compact token means nothing without its record.
const replicationGrace = 5 * time.Minute

// NewAPIToken issues an API token for an account.
func (iss *Issuer) NewAPIToken(account string, options APITokenOptions) string {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	issuedAt := iss.now().Add(-options.Age)
	record := apiToken{account: account, expiry: options.Expiry}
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
		}{uuidOf(account), formatUUID(payload), options.Label, nil, issuedAt.Unix(), "readonly"}
		record.graceEnds = issuedAt.Add(replicationGrace)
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
	iss.apiTokens[token] = record
	return token
}

// Revoke destroys an API token.
func (iss *Issuer) Revoke(token string) {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	record := iss.apiTokens[token]
	record.revoked = true
	iss.apiTokens[token] = record
}

func (iss *Issuer) authenticate(token string) (Account, bool) {
	record, ok := iss.apiTokens[token]
	expired := !record.expiry.IsZero() && !iss.now().Before(record.expiry)
	if !ok || expired || record.revoked && !iss.now().Before(record.graceEnds) {
		return Account{}, false
	}
	account, ok := iss.accounts[record.account]
	return account, ok
}

// serveSelf is the one call of Kanidm's own API that doctor makes.
func (iss *Issuer) serveSelf(w http.ResponseWriter, r *http.Request) {
	account, ok := iss.authenticate(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	if !ok {
		writeJSON(w, http.StatusUnauthorized, "notauthenticated")
		return
	}
	attributes := map[string][]string{"name": {account.Name}, "uuid": {uuidOf(account.Name)}}
	for _, group := range account.allGroups() {
		attributes["memberof"] = append(attributes["memberof"], spn(group))
	}
	writeJSON(w, http.StatusOK, map[string]map[string]map[string][]string{"youare": {"attrs": attributes}})
}
