package transport_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

func TestSystemRootsAreLoadedOnlyWhenTheRoutesOwnFail(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	private, privateCA := testkit.TLSServer(t, echo)
	public, publicCA := testkit.TLSServer(t, echo)
	stranger, _ := testkit.TLSServer(t, echo)
	if testkit.Must(x509.SystemCertPool()).Equal(x509.NewCertPool()) {
		t.Skip("this machine has no roots")
	}
	for name, c := range map[string]struct {
		url          string
		body         io.Reader
		want         string
		loadsSystems bool
	}{
		"own root":                      {private.URL, strings.NewReader("form"), "form", false},
		"system root, no body":          {public.URL, nil, "", true},
		"system root, a form":           {public.URL, strings.NewReader("form"), "form", true},
		"system root, a one-way stream": {public.URL, io.MultiReader(strings.NewReader("stream")), "stream", true},
		"neither":                       {stranger.URL, strings.NewReader("form"), "refused", true},
	} {
		t.Run(name, func(t *testing.T) {
			var loaded bool
			pool := transport.NewPool(transport.Route{CA: privateCA}, func(connections *http.Transport) {
				// A test cannot add to the system's roots, so it adds to each pool that has them.
				if config := connections.TLSClientConfig; config.RootCAs.Equal(transport.Roots(privateCA)) {
					loaded, config.RootCAs = true, config.RootCAs.Clone()
					config.RootCAs.AppendCertsFromPEM(publicCA)
				}
			})
			defer pool.CloseIdleConnections()
			got := "refused"
			reply, err := transport.Client(pool).Post(c.url, "text/plain", c.body)
			if err == nil {
				defer reply.Body.Close()
				got = string(testkit.Must(io.ReadAll(reply.Body)))
			} else if _, refused := errors.AsType[*tls.CertificateVerificationError](err); !refused {
				t.Fatal(err)
			}
			if got != c.want || loaded != c.loadsSystems {
				t.Errorf("got %q, and the system's roots were loaded: %t", got, loaded)
			}
		})
	}
}
