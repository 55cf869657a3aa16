package proxy

import (
	"io"
	"net/http"
	"regexp"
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
	c.report(reply.StatusCode, nil)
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
	masked := &maskingReader{ReadCloser: reply.Body, secrets: c.secrets}
	reply.Body = &watcher{masked, func(part []byte, isLast bool) {
		if isGRPCWeb(reply.Header) && unauthenticatedTrailer.Match(part) {
			c.rejected()
		}
		if isLast {
			c.inspectMetadata(reply.Trailer)
		}
	}}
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
	_, err := io.Copy(&whole, reply.Body)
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

// unauthenticatedTrailer is found in gRPC-web's trailers, which end the body. Its frames
// need no parsing, since a false match costs only one rate-limited renewal.
var unauthenticatedTrailer = regexp.MustCompile("grpc-status: *" + grpcUnauthenticated)

// A watcher sees each part of a body as it is read.
type watcher struct {
	io.ReadCloser
	see func(part []byte, isLast bool)
}

func (w *watcher) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	w.see(p[:n], err == io.EOF)
	return n, err
}
