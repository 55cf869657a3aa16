package proxy

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/budget"
)

// An HTTP/2 connection that has been silent for pingAfter gets a ping, and is
// closed if that has no answer within pingTimeout.
const (
	beatEvery   = 5 * time.Second
	pingAfter   = 15 * time.Second
	pingTimeout = 10 * time.Second
)

// beatDuring sends `OPTIONS *`, HTTP's request for nothing, until a gRPC call ends. A stock
// gRPC server hangs up on a client that pings more than once in five minutes. It answers
// this request, so only a dead connection is ever pinged. The kernel's own keep-alives
// would not do, since a load balancer may go on answering them for a server that has died.
func (p *Proxy) beatDuring(call context.Context) {
	request := &http.Request{
		Method: http.MethodOptions, URL: &url.URL{Scheme: p.upstream.Scheme, Host: p.upstream.Host, Path: "*"},
		// Should this be a connection's first request, Argo CD routes the connection by its type.
		Header: http.Header{"User-Agent": {"tokenbroker"}, "Content-Type": {"application/grpc"}},
	}
	for budget.Sleep(call, beatEvery) {
		// Of all open calls, only the first in each period sends it.
		if period := time.Now().UnixNano() / int64(beatEvery); p.lastBeat.Swap(period) != period {
			if reply, err := p.http2.RoundTrip(request.WithContext(call)); err == nil {
				_ = reply.Body.Close()
			}
		}
	}
}
