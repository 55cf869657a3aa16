package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// busyPause is how long the proxy waits before it asks a busy hub again. It is also the hub's Retry-After.
const busyPause = time.Second

// RoundTrip sends the request, and sends it a second time after a passing fault.
// A body that the proxy has not kept can be sent only once.
func (c *call) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := c.send(r)
	if r.Body != nil && c.kept == nil || !c.prepareToRepeat(reply, err) {
		return reply, err
	}
	if err == nil {
		_ = reply.Body.Close()
	}
	return c.send(r.Clone(r.Context()))
}

func (c *call) send(r *http.Request) (*http.Response, error) {
	if c.kept != nil {
		r.Body, _ = r.GetBody()
	}
	c.spec.Authorize(r, c.token.Value.Reveal())
	return c.transport.RoundTrip(r)
}

// prepareToRepeat reports whether a second try is both safe and worth making, and waits for what that needs.
func (c *call) prepareToRepeat(reply *http.Response, err error) bool {
	r := c.request
	onlyReads := r.Method == http.MethodGet || r.Method == http.MethodHead ||
		strings.HasSuffix(r.URL.Path, "/git-upload-pack")
	switch {
	case err != nil:
		return onlyReads && isDeadConnection(err)
	case reply.StatusCode == http.StatusUnauthorized:
		token, err := c.caller.Tokens.Replacement(r.Context(), c.caller.ID, c.token)
		return err == nil && token.Value.Reveal() != c.token.Value.Reveal() && c.takeToken() == nil
	// A tool that talks to the service itself gets its 429 and 503 too, but knows nothing of a hub's.
	case !c.isRelayed(),
		reply.StatusCode != http.StatusTooManyRequests && reply.StatusCode != http.StatusServiceUnavailable,
		!onlyReads && reply.Header.Get(notSentHeader) == "":
		return false
	}
	time.Sleep(busyPause)
	return true
}

// isDeadConnection reports whether a connection was made, and then broke before the reply.
func isDeadConnection(err error) bool {
	broken, isNetwork := errors.AsType[*net.OpError](err)
	return isNetwork && broken.Op == "read" || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
