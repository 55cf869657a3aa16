package proxy

import (
	"bytes"
	"io"
	"net/http"

	"github.com/tokenbroker/tokenbroker/providers"
)

// inspect sees each final reply before the client does.
func (c *call) inspect(reply *http.Response) error {
	if reply.StatusCode == http.StatusRequestHeaderFieldsTooLarge && c.hasLargeToken() {
		return &refusedReply{c.tokenTooLarge()}
	}
	reply.Header.Del("Set-Cookie")
	c.inspectMetadata(reply.Header)
	c.localizeHeader(reply.Header, reply.Request.URL)
	if reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden && providers.Get(c.config.Target.Provider).Forbids {
		c.config.Rejected(c.token)
	}
	if upstream, ok := reply.Body.(halfCloser); ok && reply.StatusCode == http.StatusSwitchingProtocols {
		reply.Body = tunnel{upstream}
	} else if err := c.inspectBody(reply); err != nil {
		return err
	}
	c.config.Count(reply.StatusCode)
	return nil
}

func (c *call) inspectBody(reply *http.Response) error {
	if err := decompress(reply); err != nil {
		return err
	}
	if isLFSBatch(reply) {
		if err := c.localizeLFS(reply); err != nil {
			return err
		}
	}
	if isGRPCWeb(reply.Header) {
		reply.Body = &frameWatcher{reply.Body, func() { c.config.Rejected(c.token) }}
	}
	reply.Body = &endWatcher{&maskingReader{ReadCloser: reply.Body, secrets: c.secrets}, func() { c.inspectMetadata(reply.Trailer) }}
	c.closeIfUploading(reply.Header)
	return nil
}

func (c *call) inspectMetadata(header http.Header) {
	c.secrets.maskHeader(header)
	if header.Get("Grpc-Status") == grpcUnauthenticated {
		c.config.Rejected(c.token)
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

// An endWatcher calls ended once all of a body has been read.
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
