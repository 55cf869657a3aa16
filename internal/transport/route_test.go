package transport_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

func get(pool *transport.Pool, url string) error {
	reply, err := (&http.Client{Transport: pool}).Get(url)
	if err == nil {
		err = reply.Body.Close()
	}
	return err
}

func TestPoolFollowsItsCAFile(t *testing.T) {
	first, firstCA := testkit.TLSServer(t, http.NotFoundHandler())
	second, secondCA := testkit.TLSServer(t, http.NotFoundHandler())
	path := testkit.Write(t, t.TempDir()+"/ca.pem", string(firstCA))
	pool := transport.NewPool(transport.Route{CAFile: path}, nil)
	defer pool.CloseIdleConnections()
	for _, step := range []struct {
		content                   string
		trustsFirst, trustsSecond bool
	}{
		{string(firstCA), true, false},
		{string(firstCA) + string(secondCA), true, true},
		{"half of a rotation", true, true},
		{string(secondCA), false, true},
	} {
		testkit.Write(t, path, step.content)
		if a, b := get(pool, first.URL), get(pool, second.URL); (a == nil) != step.trustsFirst || (b == nil) != step.trustsSecond {
			t.Errorf("with %d bytes: %v and %v", len(step.content), a, b)
		}
	}
}

func TestSharedCAFileIsParsedOnce(t *testing.T) {
	_, ca := testkit.TLSServer(t, http.NotFoundHandler())
	route := transport.Route{CAFile: testkit.Write(t, t.TempDir()+"/ca.pem", string(ca))}
	if a, b := route.Roots(), route.Roots(); a != b || transport.Roots(a) != transport.Roots(strings.Clone(b)) {
		t.Error("each use has a copy of its own")
	}
}

// The resolver's first query gets no answer, and its second comes 5 s later. Nothing leaves this process.
func TestDialOutlastsASilentNameServer(t *testing.T) {
	defer func(usual *net.Resolver) { net.DefaultResolver = usual }(net.DefaultResolver)
	answered := time.Now().Add(5 * time.Second)
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		<-time.After(time.Until(answered))
		return nil, errors.New("the next name server was asked")
	}}
	_, err := transport.Send(t.Context(), transport.NewPool(transport.Route{}, nil), transport.Request{URL: "https://issuer.invalid", Once: true})
	testkit.WantIn(t, fmt.Sprint(err), "the next name server was asked")
}
