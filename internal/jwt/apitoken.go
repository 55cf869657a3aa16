package jwt

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	josejwt "github.com/go-jose/go-jose/v4/jwt"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// ReplaceHint is the cure for an API token that Kanidm does not take, or soon will not.
const ReplaceHint = "make a new one with `kanidm service-account api-token generate ACCOUNT LABEL` " +
	"and put it in subject_token_file (in a pod, its Secret)"

// An APIToken is the public part of a Kanidm API token.
type APIToken struct {
	// Compact tokens hold only their ID, so the other fields are unknown.
	Compact bool
	// ID is what Kanidm lists the token under.
	ID        string
	AccountID string
	Label     string
	// Expiry is zero for a token that never expires.
	Expiry    time.Time
	ReadWrite bool
}

// Account stands for the token's account in a `kanidm` command, which takes a UUID as it does a name.
func (i APIToken) Account() string { return cmp.Or(i.AccountID, "ACCOUNT") }

// ExpiresSoon reports whether it is time to replace the token.
func (i APIToken) ExpiresSoon() bool {
	const notice = 14 * 24 * time.Hour
	return !i.Expiry.IsZero() && time.Until(i.Expiry) < notice
}

// ParseAPIToken reports false for anything that is not shaped like a Kanidm API token.
func ParseAPIToken(token string) (APIToken, bool) {
	algorithm, payload, _ := Split(token)
	// Kanidm signed them with ES256 up to 1.8, and those outlive an upgrade.
	if algorithm != "HS256" && algorithm != "ES256" {
		return APIToken{}, false
	}
	var claims struct {
		AccountID      string `json:"account_id"`
		TokenID        string `json:"token_id"`
		Expiry         *josejwt.NumericDate
		Label, Purpose string
	}
	if json.Unmarshal(payload, &claims) == nil && claims.AccountID != "" {
		return APIToken{
			ID: text.Printable(claims.TokenID), AccountID: text.Printable(claims.AccountID),
			Label: text.Printable(claims.Label), ReadWrite: claims.Purpose == "readwrite",
			Expiry: claims.Expiry.Time().UTC(),
		}, true
	}
	const uuidSize = 16
	if algorithm != "HS256" || len(payload) != uuidSize {
		return APIToken{}, false
	}
	id := fmt.Sprintf("%x-%x-%x-%x-%x", payload[:4], payload[4:6], payload[6:8], payload[8:10], payload[10:])
	return APIToken{Compact: true, ID: id}, true
}
