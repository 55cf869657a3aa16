package harness

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// handedOut keeps two servers that have not yet started from getting one port.
var handedOut sync.Map

// FreeAddr returns a free loopback address, as host:port.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testkit.Check(t, err)
		addr := listener.Addr().String()
		testkit.Check(t, listener.Close())
		if _, taken := handedOut.LoadOrStore(addr, true); !taken {
			return addr
		}
	}
}

func portOf(addr string) string { return addr[strings.LastIndex(addr, ":")+1:] }

// An API is an HTTP service and the headers to send to it.
type API struct {
	URL string
	// CA is the PEM certificate to trust, if URL is https.
	CA     []byte
	Header http.Header
}

// A Reply is a whole HTTP response.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Do sends one request. A body is JSON unless Header says otherwise.
func (a API) Do(method, path, body string) (Reply, error) {
	request, err := http.NewRequest(method, a.URL+path, strings.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	if a.Header != nil {
		request.Header = a.Header.Clone()
	}
	if body != "" && request.Header.Get("Content-Type") == "" {
		request.Header.Set("Content-Type", "application/json")
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.CA)
	client := http.Client{
		Timeout:   30 * time.Second,
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
	}
	response, err := client.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return Reply{response.StatusCode, response.Header, string(content)}, err
}

// Call returns the reply to a request that must succeed.
func (a API) Call(t testing.TB, method, path, body string) string {
	t.Helper()
	reply, err := a.call(method, path, body)
	testkit.Check(t, err)
	return reply
}

// Answers returns a condition that holds once a GET of path succeeds.
func (a API) Answers(path string) func() error {
	return func() error {
		_, err := a.call(http.MethodGet, path, "")
		return err
	}
}

func (a API) call(method, path, body string) (string, error) {
	reply, err := a.Do(method, path, body)
	if err == nil && reply.Status/100 != 2 {
		err = fmt.Errorf("%s %s: status %d: %s", method, path, reply.Status, reply.Body)
	}
	return reply.Body, err
}
