// Package text makes words from outside safe to show in a log or a terminal.
package text

import (
	"net/url"
	"regexp"
	"strings"
	"sync"
	"unicode"
)

// Redacted stands in for a secret.
const Redacted = "[redacted]"

// A JWT, a JWT in base64 once more, or a Forgejo token.
var tokenShape = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`eyJ[\w-]{8,}(?:\.[\w-]*)*|ZXlK[\w+/=-]{24,}|\b[0-9a-f]{40}\b`)
})

// LooksLikeToken reports whether s holds something shaped like a token.
func LooksLikeToken(s string) bool {
	return len(s) >= 28 && tokenShape().MatchString(s)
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
	return Printable(tokenShape().ReplaceAllString(s, Redacted))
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
