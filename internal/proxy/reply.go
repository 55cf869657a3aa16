package proxy

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// inspect sees each final reply before the client does.
func (c *call) inspect(reply *http.Response) error {
	if reply.StatusCode == http.StatusRequestHeaderFieldsTooLarge && c.hasLargeToken() {
		return c.explainLargeToken()
	}
	reply.Header.Del("Set-Cookie")
	reply.Header.Del(notSentHeader)
	c.inspectMetadata(reply.Header)
	c.localizeHeader(reply.Header, reply.Request.URL)
	if reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden && c.provider.Forbids {
		c.rejected()
	}
	if upstream, ok := reply.Body.(halfCloser); ok && reply.StatusCode == http.StatusSwitchingProtocols {
		reply.Body = upgraded{upstream}
	} else if err := c.inspectBody(reply); err != nil {
		return err
	}
	if err := c.report(reply.StatusCode, nil); err != nil {
		return fault.From(err)
	}
	return nil
}

func (c *call) rejected() { c.caller.Tokens.Rejected(c.caller.ID, c.token) }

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
		reply.Body = &frameWatcher{reply.Body, c.rejected}
	}
	masked := &maskingReader{ReadCloser: reply.Body, secrets: c.secrets}
	reply.Body = &endWatcher{masked, func() { c.inspectMetadata(reply.Trailer) }}
	c.closeIfUploading(reply.Header)
	if !isDownload(reply) {
		return nil
	}
	masked.onSecret = c.stopDownload
	if reply.ContentLength <= 0 || reply.ContentLength > bufferSize {
		return nil
	}
	// A small file is read before its reply begins, so that the caller gets the cause and not a broken connection.
	var whole strings.Builder
	buffer := buffers.Get()
	defer buffers.Put(buffer)
	_, err := io.CopyBuffer(&whole, reply.Body, buffer)
	reply.Body = readCloser{strings.NewReader(whole.String()), reply.Body}
	return err
}

// isDownload tells a file, which asterisks would damage, from an error page or the message of an API.
func isDownload(reply *http.Response) bool {
	h := reply.Header
	isMessage := hasType(h, "json") || hasType(h, "protobuf") || isGRPC(h)
	return reply.StatusCode < http.StatusMultipleChoices && (!isMessage || h["Content-Disposition"] != nil)
}

func (c *call) stopDownload() error {
	refusal := fault.New(badGateway, "the proxy stopped a download that holds the credential of target "+c.spec.Name,
		"remove the credential from that file, and replace it")
	c.log.Warn(refusal.Message, "hint", refusal.Hint)
	return refusal
}

func (c *call) inspectMetadata(header http.Header) {
	c.secrets.maskHeader(header)
	if header.Get("Grpc-Status") == grpcUnauthenticated {
		c.rejected()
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
	_, status, _ := bytes.Cut(p[:n], []byte("grpc-status:"))
	if bytes.HasPrefix(bytes.TrimLeft(status, " "), []byte(grpcUnauthenticated)) {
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
