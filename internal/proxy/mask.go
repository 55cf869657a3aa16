package proxy

import (
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// Servers echo credentials: error pages do, and so does the LFS batch API of Gitea
// and Forgejo. Every header, trailer and body is searched, whatever its type.

func (s secrets) maskHeader(header http.Header) {
	for _, values := range header {
		for i, value := range values {
			if masked := []byte(value); len(value) >= minMasked && s.mask(masked) {
				values[i] = string(masked)
			}
		}
	}
}

// minHeld is the shortest start of a secret that is held back. A stream's message
// may well end in one or two such bytes, and its reader would wait for them.
const minHeld = 4

// A maskingReader masks a secret even if it is split between reads.
type maskingReader struct {
	io.ReadCloser
	secrets secrets
	// onSecret, if set, ends the body with its error, in place of masking.
	onSecret func() error
	// tail is the end of the last read, which may begin a secret. The first
	// passed bytes of it have been returned already.
	tail   []byte
	passed int
}

func (m *maskingReader) Read(p []byte) (int, error) {
	if len(p) <= maxSpelled {
		return 0, io.ErrShortBuffer
	}
	n := copy(p, m.tail)
	more, err := m.ReadCloser.Read(p[n:])
	n += more
	if m.secrets.mask(p[:n]) && m.onSecret != nil {
		return 0, m.onSecret()
	}
	kept := 0
	if err != io.EOF {
		kept = m.secrets.unfinished(p[:n])
	}
	m.tail = append(m.tail[:0], p[n-kept:n]...)
	start, end := m.passed, n
	if kept >= minHeld {
		end = max(start, n-kept)
	}
	m.passed = end - (n - kept)
	if start > 0 {
		copy(p, p[start:end])
	}
	return end - start, err
}

// decompress opens a body that the upstream compressed without being asked to.
// If it cannot, it withholds an error page, which is where echoes are found.
func decompress(reply *http.Response) error {
	encoding := strings.ToLower(strings.Join(reply.Header["Content-Encoding"], ","))
	if encoding == "" || encoding == "identity" || reply.Body == http.NoBody ||
		reply.StatusCode == http.StatusPartialContent {
		return nil
	}
	var plain io.Reader
	var err error
	switch {
	case encoding == "gzip" || encoding == "x-gzip":
		plain, err = gzip.NewReader(reply.Body)
	case encoding == "deflate":
		plain, err = zlib.NewReader(reply.Body)
	case reply.StatusCode >= http.StatusMultipleChoices:
		plain = strings.NewReader("tokenbroker: withheld the service's error page: " +
			"it is compressed in a way that was not asked for, and may hold the credential\n")
		reply.Header.Set("Content-Type", "text/plain; charset=utf-8")
	default:
		return nil
	}
	if err != nil {
		return fmt.Errorf("its compressed reply is damaged: %w", err)
	}
	reply.Header.Del("Content-Encoding")
	replaceBody(reply, plain)
	return nil
}

// replaceBody gives a reply other content, of unknown length.
func replaceBody(reply *http.Response, content io.Reader) {
	reply.Header.Del("Content-Length")
	reply.ContentLength = -1
	reply.Body = readCloser{content, reply.Body}
}

type readCloser struct {
	io.Reader
	io.Closer
}
