package testkit

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
)

// TLSServer serves handler on loopback until the test ends, and returns the
// certificate to trust. Like Argo CD, it prefers HTTP/1.1 to HTTP/2.
func TLSServer(t testing.TB, handler http.Handler) (server *httptest.Server, ca []byte) {
	t.Helper()
	ca, key, err := selfsigned.New("test server")
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(ca, key)
	if err != nil {
		t.Fatal(err)
	}
	server = httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"http/1.1", "h2"}}
	server.EnableHTTP2 = true
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, ca
}

// GenericIssuer is an RFC 8693 server at /realm that leaves its token endpoint
// to the test. Its keys are at keysURL, if that is set.
func GenericIssuer(keysURL string, authMethods []string, token http.HandlerFunc) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /realm/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		methods, _ := json.Marshal(authMethods)
		fmt.Fprintf(w, `{"issuer":"https://%[1]s/realm","token_endpoint":"https://%[1]s/token","jwks_uri":%[2]q,"token_endpoint_auth_methods_supported":%[3]s}`,
			r.Host, keysURL, methods)
	})
	mux.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		_ = r.ParseForm()
		w.Header().Set("Content-Type", "application/json")
		token(w, r)
	})
	return mux
}
