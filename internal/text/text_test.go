package text

import (
	"net/url"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestSafe(t *testing.T) {
	const secret = "a+secret/with.two-parts-of-some-length"
	for input, want := range map[string]string{
		"plain words":                     "plain words",
		"a\r\nb\x1b[2Jc\u202ed":           "a  b?[2Jc?d",
		"got " + secret:                   "got [redacted]",
		"got " + url.QueryEscape(secret):  "got [redacted]",
		"got two-parts-of-some-length":    "got [redacted]",
		"got eyJhbGciOiJIUzI1NiJ9.e30.c2": "got [redacted]",
		"got " + strings.Repeat("0a", 20): "got [redacted]",
	} {
		if got := Safe(input, secret, ""); got != want {
			t.Errorf("Safe(%q) = %q, want %q", input, got, want)
		}
	}
}

func TestClosest(t *testing.T) {
	keys := []string{"issuer_url", "issuer_kind", "subject_token_file", "dir"}
	for word, want := range map[string]string{"isuer_url": "issuer_url", "ISSUER-URL": "issuer_url", "colour": "", "": ""} {
		if got := Closest(word, keys); got != want {
			t.Errorf("Closest(%q) = %q, want %q", word, got, want)
		}
	}
}

func FuzzOutsideTextIsPrintable(f *testing.F) {
	for _, seed := range []string{"\xff\xfea\x00\n", "\xfe\xff\x00a", "\ufeffa\x9b2J", "a\u2028b\x00"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if got := Quoted(Decode(content)); !utf8.ValidString(got) || strings.ContainsFunc(got, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Fatalf("got %q", got)
		}
	})
}
