package proxy

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// An HTTP/2 connection that has been silent for pingAfter gets a ping, and is
// closed if that has no answer within pingTimeout.
const (
	beatEvery   = 10 * time.Second
	pingAfter   = 15 * time.Second
	pingTimeout = 10 * time.Second
)

// A heartbeat sends `OPTIONS *`, HTTP's request for nothing, while gRPC calls are
// open. A stock gRPC server hangs up on a client that pings more than once in five
// minutes. It answers this request, so only a dead connection is ever pinged.
type heartbeat struct {
	transport http.RoundTripper
	upstream  *url.URL

	mu    sync.Mutex
	calls int
	timer *time.Timer
}

func (h *heartbeat) callStarted() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.calls++; h.timer == nil {
		h.timer = time.AfterFunc(beatEvery, h.beat)
	}
}

func (h *heartbeat) callEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls--
}

// rearm arranges the next beat, and reports whether any call is open.
func (h *heartbeat) rearm() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.timer = nil; h.calls > 0 {
		h.timer = time.AfterFunc(beatEvery, h.beat)
	}
	return h.calls > 0
}

func (h *heartbeat) beat() {
	if !h.rearm() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), beatEvery)
	defer cancel()
	request := http.Request{
		Method: http.MethodOptions, URL: &url.URL{Scheme: h.upstream.Scheme, Host: h.upstream.Host, Path: "*"},
		// Should this be a connection's first request, Argo CD routes the connection by its type.
		Header: http.Header{"User-Agent": {"tokenbroker"}, "Content-Type": {"application/grpc"}},
	}
	if reply, err := h.transport.RoundTrip(request.WithContext(ctx)); err == nil {
		_ = reply.Body.Close()
	}
}
