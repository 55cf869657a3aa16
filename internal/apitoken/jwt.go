package apitoken

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"
)

// Payload is the unverified middle part of a signed token, or nil for any other.
func Payload(token string) []byte {
	parts := strings.Split(token, ".")
	if _, signed := JWSAlgorithm(token); !signed || len(parts) != 3 {
		return nil
	}
	payload, _ := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	return payload
}

// JWTExpiry is the unverified "exp" of a subject token from any issuer. It is
// zero if the token is opaque or has none.
func JWTExpiry(token string) time.Time {
	var claims struct {
		Expiry float64 `json:"exp"`
	}
	if json.Unmarshal(Payload(token), &claims) != nil || claims.Expiry <= 0 || claims.Expiry > 1<<40 {
		return time.Time{}
	}
	return time.Unix(int64(claims.Expiry), 0).UTC()
}

// JWTAccount is the unverified issuer and subject of a token. It tells only whether two tokens are one account's.
func JWTAccount(token string) string {
	var claims struct{ Iss, Sub string }
	_ = json.Unmarshal(Payload(token), &claims)
	return claims.Iss + " " + claims.Sub
}

// RenewHint is the cure for a subject JWT that has expired.
const RenewHint = "put a current token in subject_token_file, and have whatever made it renew the file in time"
