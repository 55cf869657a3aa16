package proxy

import (
	"bytes"
	"io"
	"net/http"
	"strings"
)

// inspect sees each reply before the client does. A refused request is not sent
// again: the client gets the refusal, and its next request the renewed credential.
func (c *call) inspect(reply *http.Response) error {
	c.config.Count(reply.StatusCode)
	reply.Header.Del("Set-Cookie")
	c.inspectMetadata(reply.Header)
	c.keepRedirectLocal(reply)
	if reply.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	c.closeIfUploading(reply.Header)
	reply.Body = &endWatcher{reply.Body, func() { c.inspectMetadata(reply.Trailer) }}
	switch {
	case isGRPCWeb(reply.Header):
		reply.Body = &frameWatcher{reply.Body, func() { c.config.Rejected(c.token) }}
	case isGRPC(reply.Header): // Its messages are binary, whatever the status.
	case reply.StatusCode >= 300 || isText(reply.Header.Get("Content-Type")):
		reply.Body = &maskingReader{ReadCloser: reply.Body, secrets: c.secrets}
	}
	if reply.StatusCode == http.StatusUnauthorized {
		c.config.Rejected(c.token)
	}
	return nil
}

func (c *call) inspectMetadata(header http.Header) {
	c.secrets.maskHeader(header)
	if header.Get("Grpc-Status") == grpcUnauthenticated {
		c.config.Rejected(c.token)
	}
}

func isText(contentType string) bool {
	return contentType == "" || strings.HasPrefix(contentType, "text/") || strings.Contains(contentType, "json") ||
		strings.Contains(contentType, "xml") || strings.Contains(contentType, "yaml")
}

// keepRedirectLocal points a redirect within the target back at the proxy. Any
// other is passed on as it is: the client has only the key to take there.
func (c *call) keepRedirectLocal(reply *http.Response) {
	location, err := reply.Location()
	if err != nil || location.Scheme != c.upstream.Scheme || !strings.EqualFold(location.Host, c.upstream.Host) {
		return
	}
	if rest, ok := strings.CutPrefix(location.RequestURI(), c.upstream.EscapedPath()); ok && (rest == "" || rest[0] == '/' || rest[0] == '?') {
		reply.Header.Set("Location", c.config.URL+rest)
	} else {
		reply.Header.Set("Location", location.String())
	}
}

// A frameWatcher looks for Unauthenticated in gRPC-web's trailers, which end the
// body. It need not parse frames: a false match costs one rate-limited renewal.
type frameWatcher struct {
	io.ReadCloser
	unauthenticated func()
}

func (f *frameWatcher) Read(p []byte) (int, error) {
	n, err := f.ReadCloser.Read(p)
	if _, status, found := bytes.Cut(p[:n], []byte("grpc-status:")); found && bytes.HasPrefix(bytes.TrimLeft(status, " "), []byte(grpcUnauthenticated)) {
		f.unauthenticated()
	}
	return n, err
}

// An endWatcher calls ended once a body, and so its trailers, has arrived.
type endWatcher struct {
	io.ReadCloser
	ended func()
}

func (t *endWatcher) Read(p []byte) (int, error) {
	n, err := t.ReadCloser.Read(p)
	if err == io.EOF {
		t.ended()
	}
	return n, err
}
