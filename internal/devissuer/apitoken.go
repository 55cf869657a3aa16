package devissuer

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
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

// An APIToken is the issuer's record of one. As JSON it is an entry of Kanidm's list, and a token's payload.
type APIToken struct {
	AccountID string `json:"account_id"`
	ID        string `json:"token_id"`
	Label     string `json:"label"`
	Expiry    *int64 `json:"expiry"`
	IssuedAt  int64  `json:"issued_at"`
	Purpose   string `json:"purpose"`
	// Token is the secret itself.
	Token     string `json:"-"`
	Destroyed bool   `json:"-"`

	account string
	// Until then a destroyed token still works.
	graceEnds time.Time
}

// Kanidm takes a young token on its signature alone, since the record of it may
// not have replicated yet. A compact token means nothing without its record.
const replicationGrace = 5 * time.Minute

// SetGrace changes for how long a new API token works even if it is destroyed.
func (iss *Issuer) SetGrace(d time.Duration) { iss.locked(func() { iss.grace = d }) }

// NewAPIToken issues an API token for an account.
func (iss *Issuer) NewAPIToken(account string, options APITokenOptions) string {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	return iss.newAPIToken(account, options)
}

func (iss *Issuer) newAPIToken(account string, options APITokenOptions) string {
	issuedAt := iss.now().Add(-options.Age)
	payload := make([]byte, 16)
	_, _ = rand.Read(payload)
	record := &APIToken{
		AccountID: uuidOf(account), ID: formatUUID(payload), Label: options.Label, IssuedAt: issuedAt.Unix(),
		Purpose: "readonly", account: account,
	}
	if !options.Expiry.IsZero() {
		record.Expiry = new(options.Expiry.Unix())
	}
	if options.ReadWrite {
		record.Purpose = "readwrite"
	}
	if !options.Compact {
		record.graceEnds = issuedAt.Add(iss.grace)
		payload = must(json.Marshal(record))
	}
	key := jose.JSONWebKey{Key: iss.apiTokenKey, KeyID: "api-tokens"}
	record.Token = sign(jose.SigningKey{Algorithm: jose.HS256, Key: key}, "", payload)
	iss.apiTokens[record.Token] = record
	iss.made[account] = append(iss.made[account], record)
	iss.listed[account] = append(iss.listed[account], record)
	return record.Token
}

// Revoke destroys an API token.
func (iss *Issuer) Revoke(token string) {
	iss.locked(func() {
		if record := iss.apiTokens[token]; record != nil {
			iss.destroy(record)
		}
	})
}

func (iss *Issuer) destroy(record *APIToken) {
	record.Destroyed = true
	iss.listed[record.account] = slices.DeleteFunc(iss.listed[record.account], func(r *APIToken) bool { return r == record })
}

// Listed is what Kanidm lists for an account: the API tokens that are not destroyed, even if they have expired.
func (iss *Issuer) Listed(account string) []APIToken {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	return copyOf(iss.listed[account])
}

// Made is every API token that the account ever had, the oldest first.
func (iss *Issuer) Made(account string) []APIToken {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	return copyOf(iss.made[account])
}

func copyOf(records []*APIToken) []APIToken {
	copies := make([]APIToken, len(records))
	for i, record := range records {
		copies[i] = *record
	}
	return copies
}

func (iss *Issuer) authenticate(token string) (Account, bool) {
	record, ok := iss.apiTokens[token]
	if !ok || record.Expiry != nil && iss.now().Unix() >= *record.Expiry ||
		record.Destroyed && !iss.now().Before(record.graceEnds) {
		return Account{}, false
	}
	account, ok := iss.accounts[record.account]
	return account, ok && !account.Expired
}

func bearer(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// serveSelf tells an account its own groups, which its manager cannot read.
func (iss *Issuer) serveSelf(w http.ResponseWriter, r *http.Request) {
	account, ok := iss.authenticate(bearer(r))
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

// String describes the token without revealing it.
func (t APIToken) String() string {
	life := "never expires"
	if t.Destroyed {
		life = "destroyed"
	} else if t.Expiry != nil {
		life = fmt.Sprintf("expires in %.0fh", time.Until(time.Unix(*t.Expiry, 0)).Hours())
	}
	return fmt.Sprintf("%-12s %-10s %-16s %q", t.account, t.Purpose, life, t.Label)
}
