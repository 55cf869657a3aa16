// Package text makes words from outside safe to show in a log or a terminal.
package text

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Redacted stands in for a secret.
const Redacted = "[redacted]"

// A JWT, a JWT in base64 once more, or a Forgejo token.
var tokenShape = regexp.MustCompile(`eyJ[\w-]{8,}(?:\.[\w-]*)*|ZXlK[\w+/=-]{24,}|\b[0-9a-f]{40}\b`)

// LooksLikeToken reports whether s holds something shaped like a token.
func LooksLikeToken(s string) bool {
	return len(s) >= 28 && tokenShape.MatchString(s)
}

// Printable replaces whatever could move a cursor, start a line or reorder text.
func Printable(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsPrint(r):
			return '?'
		}
		return r
	}, s)
}

// Safe is s on one printable line, without the given secrets or anything
// shaped like a token.
func Safe(s string, secrets ...string) string {
	for _, secret := range secrets {
		if secret == "" {
			continue
		}
		s = strings.ReplaceAll(s, secret, Redacted)
		s = strings.ReplaceAll(s, url.QueryEscape(secret), Redacted)
		for part := range strings.SplitSeq(secret, ".") {
			if len(part) >= 16 {
				s = strings.ReplaceAll(s, part, Redacted)
			}
		}
	}
	return Printable(tokenShape.ReplaceAllString(s, Redacted))
}

// Quoted is a short, safe excerpt of what a server said. Long words are left
// out, since one could be a secret that the server cut or encoded.
func Quoted(s string, secrets ...string) string {
	const maxWord, maxWords = 30, 40
	words := strings.Fields(Safe(s, secrets...))
	if len(words) > maxWords {
		words = append(words[:maxWords], "...")
	}
	for i, word := range words {
		if len(word) > maxWord {
			words[i] = "[...]"
		}
	}
	return `"` + strings.Join(words, " ") + `"`
}

// IsToken reports whether s is one word of printable ASCII, and so safe in a
// header, a git reply or a variable.
func IsToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' })
}

// Forms lists the ways in which the secrets may stand inside other text: as they
// are, escaped for a URL or for JSON, and in base64. Secrets that are short enough
// to match innocent text are left out.
func Forms(secrets ...string) []string {
	const shortest = 12
	var forms []string
	for _, secret := range secrets {
		if len(secret) < shortest {
			continue
		}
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
	return slices.ContainsFunc(forms, func(form string) bool {
		return strings.Contains(s, form) || strings.Contains(joined, form)
	})
}

// Decode reads a file as Windows may have saved it: UTF-8 or UTF-16, behind a byte order mark.
func Decode(content []byte) string {
	decoded, _, _ := transform.Bytes(xunicode.BOMOverride(transform.Nop), content)
	return strings.TrimLeft(string(decoded), "\ufeff")
}

// Digest is the SHA-256 of s in hex. It names something without revealing it.
func Digest(s string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(s))) }

// VariablePart spells a key or a target's name as it stands in a variable.
func VariablePart(name string) string {
	return strings.ToUpper(strings.ReplaceAll(strings.ReplaceAll(name, "-", "_"), ".", "_"))
}
