package proxy

import (
	"bytes"
	"io"
	"net/http"
	"strings"
)

// Servers echo credentials: error pages do, and so does the LFS batch API of
// Gitea and Forgejo. Masking a credential's end, which for a JWT is the
// signature, is enough to make it useless, and keeps the search cheap.
const (
	maxMasked = 64
	minMasked = 12
)

// secrets are the ends of the forms in which a credential was sent.
type secrets [][]byte

func secretsOf(credential, authorization string) secrets {
	var s secrets
	add := func(form string) {
		if len(form) >= minMasked {
			s = append(s, []byte(form[max(0, len(form)-maxMasked):]))
		}
	}
	add(credential)
	if encoded, ok := strings.CutPrefix(authorization, "Basic "); ok {
		add(strings.TrimRight(encoded, "="))
	}
	return s
}

// mask overwrites in place, so that Content-Length stays true.
func (s secrets) mask(content []byte) {
	for _, secret := range s {
		for rest := content; ; {
			i := bytes.Index(rest, secret)
			if i < 0 {
				break
			}
			rest = rest[i+copy(rest[i:], bytes.Repeat([]byte{'*'}, len(secret))):]
		}
	}
}

func (s secrets) maskHeader(header http.Header) {
	for _, values := range header {
		for i, value := range values {
			for _, secret := range s {
				if len(value) >= len(secret) {
					value = strings.ReplaceAll(value, string(secret), "***")
				}
			}
			values[i] = value
		}
	}
}

// unfinished is the length of the longest end of content that starts a secret.
func (s secrets) unfinished(content []byte) int {
	longest := 0
	for _, secret := range s {
		for n := min(len(secret)-1, len(content)); n > longest; n-- {
			if tail := content[len(content)-n:]; tail[0] == secret[0] && bytes.HasPrefix(secret, tail) {
				longest = n
			}
		}
	}
	return longest
}

// A maskingReader holds back only bytes that may begin a secret. An event of a
// watch ends in a line break, so it is never delayed.
type maskingReader struct {
	io.ReadCloser
	secrets secrets
	held    []byte
}

func (m *maskingReader) Read(p []byte) (int, error) {
	if len(p) <= maxMasked {
		return 0, io.ErrShortBuffer
	}
	n := copy(p, m.held)
	more, err := m.ReadCloser.Read(p[n:])
	n += more
	m.secrets.mask(p[:n])
	keep := 0
	if err != io.EOF {
		keep = m.secrets.unfinished(p[:n])
	}
	m.held = append(m.held[:0], p[n-keep:n]...)
	return n - keep, err
}
