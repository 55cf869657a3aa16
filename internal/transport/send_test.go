package transport_test

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// A step is how a server treats one request.
type step func(*http.Request) (*http.Response, error)

func answer(status int, header ...string) step {
	return func(*http.Request) (*http.Response, error) {
		reply := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("{}"))}
		for pair := range slices.Chunk(header, 2) {
			reply.Header.Set(pair[0], pair[1])
		}
		return reply, nil
	}
}

func after(delay time.Duration, then step) step {
	return func(r *http.Request) (*http.Response, error) {
		select {
		case <-time.After(delay):
			return then(r)
		case <-r.Context().Done():
			return nil, r.Context().Err()
		}
	}
}

func reset(*http.Request) (*http.Response, error) { return nil, syscall.ECONNRESET }

// A script takes its steps in turn, and repeats the last.
type script struct {
	steps []step
	tries atomic.Int32
}

func (s *script) RoundTrip(r *http.Request) (*http.Response, error) {
	return s.steps[min(int(s.tries.Add(1)), len(s.steps))-1](r)
}

func TestSendRidesOutOnePassingFault(t *testing.T) {
	ok, hang := answer(200), after(time.Hour, reset)
	plain, paced, once := transport.Request{}, transport.Request{CallerRetries: true}, transport.Request{Once: true}
	for name, c := range map[string]struct {
		request transport.Request
		steps   []step
		// want is the status or the cause, the number of tries, and the whole seconds taken.
		want string
	}{
		"a dead connection":         {plain, []step{reset, ok}, "200 2 0s"},
		"an error":                  {plain, []step{answer(500), ok}, "200 2 0s"},
		"a hang":                    {plain, []step{hang, ok}, "200 2 2s"},
		"a short Retry-After":       {plain, []step{answer(429, "Retry-After", "1"), ok}, "200 2 1s"},
		"a long Retry-After":        {plain, []step{answer(429, "Retry-After", "60"), ok}, "429 1 0s"},
		"a hang, and then a limit":  {plain, []step{hang, answer(429, "Retry-After", "60")}, "429 2 8s"},
		"a refusal":                 {plain, []step{answer(403), ok}, "403 1 0s"},
		"a lasting error":           {plain, []step{answer(503)}, "503 3 0s"},
		"a lasting hang":            {plain, []step{hang}, "cannot reach it: no answer in time 3 8s"},
		"a slow server":             {plain, []step{after(7*time.Second, ok)}, "200 3 7s"},
		"slow, and then an error":   {plain, []step{after(5*time.Second, ok), answer(503)}, "200 3 5s"},
		"paced, an error":           {paced, []step{answer(503), ok}, "503 1 0s"},
		"paced, a hang":             {paced, []step{hang, ok}, "200 2 2s"},
		"paced, dead connections":   {paced, []step{reset}, "cannot reach it: connection reset by peer 2 0s"},
		"once, a dead connection":   {once, []step{reset, ok}, "cannot reach it: connection reset by peer 1 0s"},
		"a credential's redirect":   {plain, []step{answer(307, "Location", "/b"), ok}, "307 1 0s"},
		"a document's redirect":     {transport.Request{Public: true}, []step{answer(307, "Location", "/b"), ok}, "200 2 0s"},
		"a redirect to a stranger":  {transport.Request{Public: true}, []step{answer(307, "Location", "https://b.example.com"), ok}, "307 1 0s"},
		"a reply that is too large": {transport.Request{MaxReply: 1}, []step{ok}, "cannot reach it: its reply is larger than the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, began := &script{steps: c.steps}, time.Now()
				c.request.Server, c.request.URL = "it", "https://a.example.com"
				reply, err := transport.Send(t.Context(), server, c.request)
				outcome := fmt.Sprint(err)
				if err == nil {
					outcome = strconv.Itoa(reply.Status)
				}
				got := fmt.Sprint(outcome, " ", server.tries.Load(), " ", time.Since(began).Truncate(time.Second))
				if !strings.HasPrefix(got, c.want) {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestWithin(t *testing.T) {
	for address, want := range map[string]bool{
		"https://kit.example.com/a": true, "HTTPS://KIT.Example.com:443/a/b": true, "kit.example.com/a/": true,
		"https://ann:secret@kit.example.com/a": true,
		"https://kit.example.com":              false, "https://kit.example.com/ab": false, "http://kit.example.com/a": false,
		"https://kit.example.com:8443/a": false, "https://\u212Ait.example.com/a": false,
		"https://kit.example.com@other.example.com/a": false, "https://kit.example.com.other.example/a": false, "": false,
	} {
		if got := transport.Within(address, "https://kit.example.com/a"); got != want {
			t.Errorf("%q: got %t", address, got)
		}
	}
}
