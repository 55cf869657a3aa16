package proxy

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
)

// Masking a credential's end, which for a JWT is the signature, is enough to make
// it useless, and keeps the search cheap. A shorter one would match ordinary words.
const (
	maxMasked = 64
	minMasked = 12
	// maxSpelled is the longest that a pattern can become by escaping.
	maxSpelled = maxMasked * len("&percnt;")
)

// A pattern finds a secret as it is, or with any of its punctuation escaped for a
// URL, JSON or HTML. Encoders differ in which characters they escape.
type pattern struct {
	text string
	// anchor is the letters and digits that text begins with, which no encoder changes.
	anchor []byte
}

// secrets are the forms of a credential that a reply must not hold.
type secrets []pattern

func secretsOf(credential string) secrets {
	if len(credential) < minMasked {
		return nil
	}
	s := secrets{}.with(credential)
	// Basic authentication and gRPC's binary headers are base64, in which the
	// credential may begin at any of the three bytes of a group.
	for skipped := range 3 {
		groups := credential[skipped:]
		s = s.with(base64.StdEncoding.EncodeToString([]byte(groups[:len(groups)/3*3])))
	}
	return s
}

func (s secrets) with(form string) secrets {
	text := strings.TrimLeftFunc(form[max(0, len(form)-maxMasked):], isPunctuation)
	if len(text) < minMasked {
		text = form[:min(len(form), maxMasked)]
	}
	end := strings.IndexFunc(text[1:]+".", isPunctuation) + 1
	return append(s, pattern{text, []byte(text[:end])})
}

func isPunctuation(r rune) bool {
	return (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
}

// mask overwrites in place, so that Content-Length and gRPC's frames stay true.
func (s secrets) mask(content []byte) (found bool) {
	for _, p := range s {
		for rest := content; ; {
			i := bytes.Index(rest, p.anchor)
			if i < 0 {
				break
			}
			n, _ := match(rest[i:], p.text)
			copy(rest[i:], strings.Repeat("*", n))
			rest, found = rest[i+max(n, 1):], found || n > 0
		}
	}
	return found
}

// unfinished is the length of the longest end of content that begins a secret.
func (s secrets) unfinished(content []byte) int {
	longest := 0
	for _, p := range s {
		for rest := content[max(0, len(content)-maxSpelled):]; ; rest = rest[1:] {
			i := bytes.IndexByte(rest, p.text[0])
			if i < 0 {
				break
			}
			rest = rest[i:]
			if _, cut := match(rest, p.text); cut {
				longest = max(longest, len(rest))
				break
			}
		}
	}
	return longest
}

// match returns the length of text as it is spelled at the start of content, or 0.
// cut means that content ends where more of it could still match.
func match(content []byte, text string) (length int, cut bool) {
	for i := range len(text) {
		if i == len(content) {
			return 0, true
		}
		if isPunctuation(rune(text[i])) && strings.IndexByte(`%\&`, content[i]) >= 0 {
			for _, escape := range escapes(text[i]) {
				n := min(len(escape), len(content)-i)
				if !bytes.EqualFold(content[i:i+n], []byte(escape[:n])) {
					continue
				}
				rest, restCut := match(content[i+n:], text[i+1:])
				if n == len(escape) && (rest > 0 || i == len(text)-1) {
					return i + n + rest, false
				}
				cut = cut || restCut || n < len(escape)
			}
		}
		if content[i] != text[i] {
			return 0, cut
		}
	}
	return len(text), false
}

// escapes lists the spellings of a punctuation character, in lower case.
func escapes(char byte) []string {
	const formats = `%%25%02[1]x %%%02[1]x \u%04[1]x \x%02[1]x \%[1]c &#%[1]d; &#x%[1]x; `
	return strings.Fields(fmt.Sprintf(formats, char) + entities[char])
}

var entities = map[byte]string{
	'&': "&amp;", '<': "&lt;", '>': "&gt;", '"': "&quot;", '\'': "&apos;",
	'+': "&plus;", '/': "&sol;", '=': "&equals;", '%': "&percnt;",
}
