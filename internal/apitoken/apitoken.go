// Package apitoken reads what a Kanidm API token says about itself. Only Kanidm
// can verify one, so the result explains failures and never decides access.
package apitoken

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// ReplaceHint is the cure for an API token that Kanidm does not take, or soon will not.
const ReplaceHint = "make a new one with `kanidm service-account api-token generate ACCOUNT LABEL` and put it in subject_token_file (in a pod, its Secret)"

// Info is the public part of an API token.
type Info struct {
	// Compact tokens hold only their ID, so the other fields are unknown.
	Compact   bool
	AccountID string
	Label     string
	// Expiry is zero for a token that never expires.
	Expiry    time.Time
	ReadWrite bool
}

// Account stands for the token's account in a `kanidm` command, which takes a UUID as it does a name.
func (i Info) Account() string { return cmp.Or(i.AccountID, "ACCOUNT") }

// RefusedHint is the cure when Kanidm does not say why it refused the token. It
// answers alike for a revoked token and an expired account, which no new token mends.
func (i Info) RefusedHint() string {
	return "if `kanidm service-account validity show " + i.Account() + "` says that the account has expired, mend that with `validity expire-at`; " +
		"else the token is at fault: " + ReplaceHint
}

// ExpiresSoon reports whether it is time to replace the token.
func (i Info) ExpiresSoon() bool {
	const notice = 14 * 24 * time.Hour
	return !i.Expiry.IsZero() && time.Until(i.Expiry) < notice
}

// Parse reports false for anything that is not shaped like a Kanidm API token.
func Parse(token string) (Info, bool) {
	parts := strings.Split(token, ".")
	// Kanidm signed them with ES256 up to 1.8, and those outlive an upgrade.
	algorithm, ok := JWSAlgorithm(token)
	if !ok || algorithm != "HS256" && algorithm != "ES256" || len(parts) != 3 {
		return Info{}, false
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil {
		return Info{}, false
	}
	var claims struct {
		AccountID string `json:"account_id"`
		Label     string `json:"label"`
		Expiry    *int64 `json:"expiry"`
		Purpose   string `json:"purpose"`
	}
	if json.Unmarshal(payload, &claims) != nil || claims.AccountID == "" {
		const uuidSize = 16
		compact := algorithm == "HS256" && len(payload) == uuidSize
		return Info{Compact: compact}, compact
	}
	info := Info{
		AccountID: text.Printable(claims.AccountID),
		Label:     text.Printable(claims.Label),
		ReadWrite: claims.Purpose == "readwrite",
	}
	if claims.Expiry != nil {
		info.Expiry = time.Unix(*claims.Expiry, 0).UTC()
	}
	return info, true
}

// JWSAlgorithm returns the "alg" of a token that starts with a JWS header. An
// encrypted token (RFC 7516) is not one.
func JWSAlgorithm(token string) (string, bool) {
	encoded, _, dotted := strings.Cut(token, ".")
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(encoded, "="))
	var header struct {
		Algorithm  string `json:"alg"`
		Encryption string `json:"enc"`
	}
	if !dotted || err != nil || json.Unmarshal(raw, &header) != nil || header.Encryption != "" {
		return "", false
	}
	return header.Algorithm, true
}
