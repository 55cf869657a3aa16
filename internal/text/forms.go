package text

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Forms lists the ways in which the secrets may stand inside other text: as they
// are, escaped for a URL or for JSON, and in base64. Secrets that are short enough
// to match innocent text are left out.
func Forms(secrets ...string) []string {
	const shortest = 12
	var forms []string
	for _, secret := range slices.DeleteFunc(slices.Clone(secrets), func(s string) bool { return len(s) < shortest }) {
		quoted := strconv.Quote(secret)
		forms = append(forms, secret, url.QueryEscape(secret), url.PathEscape(secret), quoted[1:len(quoted)-1])
		// Base64 encodes three bytes at a time, so what precedes the secret shifts its encoding.
		for shift := range 3 {
			groups := []byte(secret[shift : len(secret)-(len(secret)-shift)%3])
			forms = append(forms, base64.StdEncoding.EncodeToString(groups), base64.URLEncoding.EncodeToString(groups))
		}
	}
	return forms
}

// HoldsAny reports whether s holds one of the forms, even if broken into lines as base64 often is.
func HoldsAny(s string, forms []string) bool {
	joined := strings.Join(strings.Fields(s), "")
	return slices.ContainsFunc(forms, func(form string) bool { return strings.Contains(s, form) || strings.Contains(joined, form) })
}
