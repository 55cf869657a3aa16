// Package devissuer is a token issuer on loopback that behaves like Kanidm,
// refusals included. The demo and the tests run on it. It must never import
// package exchange, or the two would share their mistakes.
package devissuer

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
)

// Domain ends the SPN of every account and group.
const Domain = "idm.example.com"

// An Issuer is a running server. Its methods are safe for concurrent use.
type Issuer struct {
	// URL is the origin, such as https://127.0.0.1:40123.
	URL string
	// CA is the PEM certificate to trust.
	CA []byte

	server *http.Server
	routes *http.ServeMux
	served chan struct{}

	mu          sync.Mutex
	lifetime    time.Duration
	grace       time.Duration
	clockOffset time.Duration
	version     string
	interceptor Interceptor
	apiTokenKey []byte
	apiTokens   map[string]*APIToken
	// The API tokens of each account: all that were made, and those that are not destroyed.
	made, listed map[string][]*APIToken
	accounts     map[string]Account
	clients      map[string]*client
	exchanges    map[string]int
}

// An Interceptor stands in front of the issuer as a reverse proxy would. It
// answers a request itself or passes it to issuer.
type Interceptor func(w http.ResponseWriter, r *http.Request, issuer http.Handler)

// Start serves an empty issuer on a free loopback port until Close.
func Start() (*Issuer, error) {
	certPEM, keyPEM, err := selfsigned.New("tokenbroker devissuer")
	if err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	iss := New("https://" + listener.Addr().String())
	iss.CA = certPEM
	iss.server = &http.Server{
		Handler:           iss,
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{cert}},
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	go func() {
		defer close(iss.served)
		_ = iss.server.ServeTLS(listener, "", "")
	}()
	return iss, nil
}

// New returns an empty issuer that does not listen. Use it as an http.Handler, and do not call Close.
func New(origin string) *Issuer {
	iss := &Issuer{
		URL:         origin,
		routes:      http.NewServeMux(),
		served:      make(chan struct{}),
		lifetime:    900 * time.Second,
		grace:       replicationGrace,
		version:     "1.11.1",
		apiTokenKey: []byte(rand.Text() + rand.Text()),
		apiTokens:   map[string]*APIToken{},
		made:        map[string][]*APIToken{},
		listed:      map[string][]*APIToken{},
		accounts:    map[string]Account{},
		clients:     map[string]*client{},
		exchanges:   map[string]int{},
	}
	iss.routes.HandleFunc("GET /oauth2/openid/{client}/.well-known/openid-configuration", iss.serveDiscovery)
	iss.routes.HandleFunc("GET /oauth2/openid/{client}/public_key.jwk", iss.serveKeys)
	iss.routes.HandleFunc("POST /oauth2/token", iss.serveToken)
	iss.routes.HandleFunc("GET /v1/self", iss.serveSelf)
	iss.routes.HandleFunc("GET /v1/service_account/{account}/_api_token", iss.managing(iss.serveList))
	iss.routes.HandleFunc("POST /v1/service_account/{account}/_api_token", iss.managing(iss.serveMint))
	iss.routes.HandleFunc("DELETE /v1/service_account/{account}/_api_token/{id}", iss.managing(iss.serveDestroy))
	return iss
}

// Close stops the server and drops its connections.
func (iss *Issuer) Close() {
	_ = iss.server.Close()
	<-iss.served
}

// IssuerURL is the "iss" of the tokens for a client.
func (iss *Issuer) IssuerURL(client string) string { return iss.URL + "/oauth2/openid/" + client }

// SetLifetime changes how long new tokens last, in whole seconds. Kanidm's last 900.
func (iss *Issuer) SetLifetime(d time.Duration) { iss.locked(func() { iss.lifetime = d }) }

// SetClockOffset puts the issuer's clock ahead of this machine's, or behind it.
func (iss *Issuer) SetClockOffset(d time.Duration) { iss.locked(func() { iss.clockOffset = d }) }

// SetVersion picks the Kanidm release to imitate, such as "1.8.6".
func (iss *Issuer) SetVersion(v string) { iss.locked(func() { iss.version = v }) }

// Intercept puts f in front of every later request. Nil removes it.
func (iss *Issuer) Intercept(f Interceptor) { iss.locked(func() { iss.interceptor = f }) }

// Exchanges counts the successful exchanges for a client.
func (iss *Issuer) Exchanges(client string) int {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	return iss.exchanges[client]
}

func (iss *Issuer) locked(f func()) {
	iss.mu.Lock()
	defer iss.mu.Unlock()
	f()
}

func (iss *Issuer) now() time.Time { return time.Now().Add(iss.clockOffset) }

// olderThan compares the imitated release with 1.minor.patch.
func (iss *Issuer) olderThan(minor, patch int) bool {
	var haveMinor, havePatch int
	_, _ = fmt.Sscanf(iss.version, "1.%d.%d", &haveMinor, &havePatch)
	return haveMinor < minor || haveMinor == minor && havePatch < patch
}

// ServeHTTP implements http.Handler.
func (iss *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var interceptor Interceptor
	iss.locked(func() { interceptor = iss.interceptor })
	if interceptor == nil {
		iss.serve(w, r)
		return
	}
	interceptor(w, r, http.HandlerFunc(iss.serve))
}

func (iss *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	_ = r.ParseForm() // Before the lock, so that a slow client holds up no other.
	iss.mu.Lock()
	defer iss.mu.Unlock()
	w.Header().Set("Date", iss.now().UTC().Format(http.TimeFormat))
	w.Header().Set("X-KANIDM-VERSION", iss.version)
	w.Header().Set("X-KANIDM-OPID", newUUID())
	iss.routes.ServeHTTP(w, r)
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}
