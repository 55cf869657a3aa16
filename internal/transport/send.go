package transport

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// A Request is one question to a server, whose whole reply fits in memory.
type Request struct {
	// Server names the server in messages, as in "the hub at https://hub.example.com".
	Server string
	// CASetting is the setting that adds roots for the server. The default is ca_file.
	CASetting string
	// Method defaults to POST for a request with a body, and otherwise to GET.
	Method, URL string
	Header      http.Header
	// Bearer, if set, is sent as the Authorization.
	Bearer string
	// The body is either Form or JSON.
	Form url.Values
	JSON any
	// MaxReply is the limit of the reply's body, in bytes. The default is 1 MiB.
	MaxReply int64
	// Public marks a request without a credential, which may follow redirects within its origin.
	Public bool
	// CallerRetries is for a caller that backs off by itself to spare the server. It gets the
	// first reply, even a 503, and only a request that got none is sent a second time.
	CallerRetries bool
	// Once is for a request that must never be sent twice.
	Once bool
}

// longestPause is the most that a Retry-After can delay the next try. A longer one ends the tries.
const longestPause = 2 * time.Second

var errTooLarge = errors.New("its reply is larger than the limit")

type outcome struct {
	reply *Reply
	err   error
}

// Send returns the server's reply, whatever its status, within budget.Exchange. So that one passing fault is no
// cause, it tries again after a dead connection, a 429 or a 5xx. When a try stays unanswered for a third of the
// time, the next one starts beside it. The error is a *fault.Error, and means that no reply came.
func Send(ctx context.Context, web http.RoundTripper, r Request) (*Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, budget.Exchange)
	defer cancel()
	deadline, _ := ctx.Deadline()
	patience, left := time.Until(deadline)/3, 3
	if r.Once {
		left = 1
	} else if r.CallerRetries {
		left = 2
	}
	outcomes, next := make(chan outcome, left), time.After(0)
	var last outcome
	for underWay := 0; underWay > 0 || left > 0; {
		select {
		case <-next:
			go func() { outcomes <- r.try(ctx, web) }()
			underWay++
			left--
			next = time.After(patience)
		case ended := <-outcomes:
			var pause time.Duration
			if ended.reply != nil {
				if r.CallerRetries || !ended.reply.IsOutage() {
					return ended.reply, nil
				}
				pause = max(ended.reply.RetryAfter(), 100*time.Millisecond)
			}
			if ended.reply != nil || last.reply == nil { // A reply says more than a silence.
				last = ended
			}
			underWay--
			next = time.After(pause)
			_, untrusted := errors.AsType[*tls.CertificateVerificationError](ended.err)
			if untrusted || errors.Is(ended.err, errTooLarge) { // No other try could end otherwise.
				underWay, left = 0, 0
			} else if pause > min(longestPause, time.Until(deadline)) || ctx.Err() != nil {
				left = 0
			}
		}
		if left == 0 {
			next = nil
		}
	}
	if last.err != nil {
		cause, hint := Explain(last.err, cmp.Or(r.CASetting, "ca_file"))
		return nil, fault.New(fault.IssuerUnavailable, "cannot reach "+r.Server+": "+cause, hint).Without(r.Bearer)
	}
	return last.reply, nil
}

func (r Request) try(ctx context.Context, web http.RoundTripper) outcome {
	// An API server has its keys only as application/jwk-set+json, and answers 406 to whoever insists on JSON.
	header := http.Header{"Accept": {"application/json, */*;q=0.1"}, "User-Agent": {"tokenbroker"}}
	var body []byte
	if r.Form != nil {
		header.Set("Content-Type", "application/x-www-form-urlencoded")
		body = []byte(r.Form.Encode())
	} else if r.JSON != nil {
		header.Set("Content-Type", "application/json")
		body, _ = json.Marshal(r.JSON) // Callers pass plain data.
	}
	if body != nil {
		r.Method = cmp.Or(r.Method, http.MethodPost)
	}
	if r.Bearer != "" {
		header.Set("Authorization", "Bearer "+r.Bearer)
	}
	maps.Copy(header, r.Header)
	request, err := http.NewRequestWithContext(ctx, r.Method, r.URL, bytes.NewReader(body))
	if err != nil {
		return outcome{err: err}
	}
	request.Header = header

	sent := time.Now()
	response, err := (&http.Client{Transport: web, CheckRedirect: r.checkRedirect}).Do(request)
	if err != nil {
		return outcome{err: err}
	}
	defer response.Body.Close()
	reply := &Reply{
		Status: response.StatusCode, Header: response.Header, Sent: sent, Received: time.Now(), server: r.Server,
	}
	limit := cmp.Or(r.MaxReply, 1<<20)
	reply.Body, err = io.ReadAll(io.LimitReader(response.Body, limit+1))
	switch {
	case err != nil:
		return outcome{err: fmt.Errorf("its reply broke off: %w", err)}
	case int64(len(reply.Body)) > limit:
		return outcome{err: fmt.Errorf("%w of %g MiB", errTooLarge, float64(limit)/(1<<20))}
	}
	return outcome{reply: reply}
}

// checkRedirect never lets a credential follow a redirect. A public document may move, but not to
// another server, which the settings have not named and which would get to say where credentials go.
func (r Request) checkRedirect(next *http.Request, earlier []*http.Request) error {
	const most = 5
	if !r.Public || len(earlier) > most || Origin(next.URL) != Origin(earlier[0].URL) {
		return http.ErrUseLastResponse
	}
	return nil
}
