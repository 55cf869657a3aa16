package devissuer

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
)

const jobsPath = "/api/actions"

// A Job is the claims of one CI job, beyond the registered ones.
type Job map[string]string

// PushJob is a job that a push to master started, in the repository with ID 42.
func PushJob() Job {
	return Job{
		"sub": "repo:acme/infra:ref:refs/heads/master", "repository": "acme/infra", "repository_id": "42",
		"repository_owner": "acme", "repository_owner_id": "7", "ref": "refs/heads/master", "ref_type": "branch",
		"event_name": "push", "actor": "dev", "workflow": "apply.yaml", "run_id": "1",
	}
}

// With is a copy of the job with one claim changed.
func (j Job) With(claim, value string) Job {
	changed := maps.Clone(j)
	changed[claim] = value
	return changed
}

// Jobs is a running server that behaves like the OIDC issuer of Forgejo Actions,
// and like the service from which a job gets its token. Its methods are safe for
// concurrent use.
type Jobs struct {
	// URL is the "iss" of its tokens, such as https://127.0.0.1:40123/api/actions.
	URL string
	// CA is the PEM certificate to trust.
	CA []byte

	server *http.Server
	routes *http.ServeMux
	served chan struct{}

	mu sync.Mutex
	// key is made on first use, since an RSA key takes long.
	key        func() signingKey
	lifetime   time.Duration
	running    map[string]Job
	keyFetches int
}

// StartJobs serves on a free loopback port until Close.
func StartJobs() (*Jobs, error) {
	certPEM, keyPEM, err := selfsigned.New("tokenbroker job tokens")
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	j := NewJobs("https://" + listener.Addr().String())
	j.CA, j.served = certPEM, make(chan struct{})
	j.server = &http.Server{
		Handler:           j,
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{must(tls.X509KeyPair(certPEM, keyPEM))}},
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	go func() {
		defer close(j.served)
		_ = j.server.ServeTLS(listener, "", "")
	}()
	return j, nil
}

// NewJobs is the handler alone, for one who serves it at origin and never calls Close.
func NewJobs(origin string) *Jobs {
	j := &Jobs{URL: origin + jobsPath, routes: http.NewServeMux(), lifetime: time.Hour, running: map[string]Job{}}
	j.RotateKey()
	j.routes.HandleFunc("GET "+jobsPath+"/.well-known/openid-configuration", j.serveDiscovery)
	j.routes.HandleFunc("GET "+jobsPath+"/.well-known/keys", j.serveKeys)
	j.routes.HandleFunc("GET "+jobsPath+"/idtoken", j.serveToken)
	return j
}

func (j *Jobs) ServeHTTP(w http.ResponseWriter, r *http.Request) { j.routes.ServeHTTP(w, r) }

// Close stops the server and drops its connections.
func (j *Jobs) Close() {
	_ = j.server.Close()
	<-j.served
}

// Environ starts a job, and returns the variables with which it asks for its token.
func (j *Jobs) Environ(job Job) []string {
	requestToken := rand.Text()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.running[requestToken] = job
	return []string{"ACTIONS_ID_TOKEN_REQUEST_URL=" + j.URL + "/idtoken?api-version=2.0", "ACTIONS_ID_TOKEN_REQUEST_TOKEN=" + requestToken}
}

// Token is what the job would get for an audience. As on Forgejo, it has no jti.
func (j *Jobs) Token(job Job, audience string) string {
	j.mu.Lock()
	now, lifetime := time.Now(), j.lifetime
	j.mu.Unlock()
	claims := registeredClaims{
		Issuer: j.URL, Audience: audience, Expiry: now.Add(lifetime).Unix(), NotBefore: now.Unix(), IssuedAt: now.Unix(),
	}.claimSet()
	delete(claims, "jti")
	for name, value := range job {
		set(claims, name, value)
	}
	return j.Sign(must(json.Marshal(claims)))
}

// Sign signs any payload with the current key.
func (j *Jobs) Sign(payload []byte) string {
	j.mu.Lock()
	key := j.key()
	j.mu.Unlock()
	return key.sign("JWT", payload)
}

// SetLifetime changes how long new tokens last. Forgejo's last an hour.
func (j *Jobs) SetLifetime(d time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lifetime = d
}

// RotateKey replaces the signing key and withdraws the old one.
func (j *Jobs) RotateKey() { j.UseAlgorithm(jose.RS256) }

// UseAlgorithm is RotateKey with a key for RS256, as Forgejo has, or for ES256.
func (j *Jobs) UseAlgorithm(algorithm jose.SignatureAlgorithm) {
	key := sync.OnceValue(func() signingKey { return newSigningKey(algorithm == jose.RS256) })
	j.mu.Lock()
	defer j.mu.Unlock()
	j.key = key
}

// KeyFetches counts the requests for the keys.
func (j *Jobs) KeyFetches() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.keyFetches
}

func (j *Jobs) serveDiscovery(w http.ResponseWriter, _ *http.Request) {
	document := claimSet{}
	set(document, "issuer", j.URL)
	set(document, "jwks_uri", j.URL+"/.well-known/keys")
	set(document, "id_token_signing_alg_values_supported", []string{string(jose.RS256), string(jose.ES256)})
	writeJSON(w, http.StatusOK, document)
}

func (j *Jobs) serveKeys(w http.ResponseWriter, _ *http.Request) {
	j.mu.Lock()
	key := j.key()
	j.keyFetches++
	j.mu.Unlock()
	writeJSON(w, http.StatusOK, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{
		{Key: key.private.Public(), KeyID: key.id, Algorithm: string(key.algorithm), Use: "sig"},
	}})
}

func (j *Jobs) serveToken(w http.ResponseWriter, r *http.Request) {
	scheme, requestToken, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	j.mu.Lock()
	job, isRunning := j.running[requestToken]
	j.mu.Unlock()
	if !isRunning || !strings.EqualFold(scheme, "Bearer") {
		http.Error(w, "no such job", http.StatusUnauthorized)
		return
	}
	audience := r.URL.Query().Get("audience")
	if audience == "" {
		audience = strings.TrimSuffix(j.URL, jobsPath) + "/" + job["repository_owner"]
	}
	writeJSON(w, http.StatusOK, map[string]string{"value": j.Token(job, audience)})
}
