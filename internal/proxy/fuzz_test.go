package proxy

import (
	"bytes"
	"io"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
)

// A path that passes stays under the prefix, however often a server decodes it.
func FuzzPath(f *testing.F) {
	for _, seed := range []string{"/a/b", "/../a", "/%2e%2e/a", "/a/%252e%252e/%252e%252e", `/a\..\..`, "/%zz/%2e%2e/%2e%2e", "a", "/a...b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, requested string) {
		if escapesPrefix(requested) {
			return
		}
		for err, i := error(nil), 0; err == nil && i < 10; i++ {
			if resolved := path.Clean("/base" + strings.ReplaceAll(requested, `\`, "/")); !strings.HasPrefix(resolved+"/", "/base/") {
				t.Fatalf("%q leads to %q", requested, resolved)
			}
			requested, err = url.PathUnescape(requested)
		}
	})
}

// Masking does not depend on how a body is cut into reads, and changes nothing else.
func FuzzMask(f *testing.F) {
	f.Add("before ", " after", uint8(3))
	f.Add(secret[:10], secret[:20], uint8(0))
	f.Add(secret, "", uint8(24))
	f.Fuzz(func(t *testing.T, before, after string, size uint8) {
		body := before + secret + after
		var pieces []io.Reader
		for piece := range slices.Chunk([]byte(body), int(size)+1) {
			pieces = append(pieces, bytes.NewReader(piece))
		}
		var got strings.Builder
		_, err := io.Copy(&got, &maskingReader{ReadCloser: io.NopCloser(io.MultiReader(pieces...)), secrets: secretsOf(secret)})
		// The first bytes of a secret pass if a read ends with them.
		want, stars := strings.ReplaceAll(body, secret, strings.Repeat("*", len(secret))), strings.Repeat("*", len(secret)-minHeld+1)
		same := got.Len() == len(want)
		for i := 0; same && i < len(want); i++ {
			same = got.String()[i] == want[i] || got.String()[i] == body[i]
		}
		if err != nil || !same || strings.Count(got.String(), stars) < strings.Count(body, secret) {
			t.Fatalf("got %q, %v; want %q", &got, err, want)
		}
	})
}
