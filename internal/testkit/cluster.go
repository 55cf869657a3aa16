package testkit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// A Cluster stands in for the two routes of a Kubernetes API server that the hub
// calls: its keys and its TokenReviews.
type Cluster struct {
	// HubToken is the bearer that both routes want.
	HubToken string

	key     jose.JSONWebKey
	mu      sync.Mutex
	deleted map[string]bool
	reviews int
}

// NewCluster returns a handler with a signing key of its own.
func NewCluster() *Cluster {
	key := jose.JSONWebKey{Key: Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: rand.Text(), Use: "sig"}
	return &Cluster{HubToken: rand.Text(), key: key, deleted: map[string]bool{}}
}

// PodToken is a projected token, which lasts ten minutes.
func (c *Cluster) PodToken(namespace, account, pod, audience string) string {
	return c.Sign(fmt.Sprintf(`{"iss":"https://kubernetes.default.svc.cluster.local","sub":"system:serviceaccount:%s:%s",`+
		`"aud":[%q],"exp":%d,"kubernetes.io":{"namespace":%[1]q,"pod":{"name":%[5]q}}}`,
		namespace, account, audience, time.Now().Add(10*time.Minute).Unix(), pod))
}

// Sign signs any payload with the cluster's key.
func (c *Cluster) Sign(payload string) string {
	signer := Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: c.key}, nil))
	return Must(Must(signer.Sign([]byte(payload))).CompactSerialize())
}

// DeletePod makes reviews of that pod's tokens fail.
func (c *Cluster) DeletePod(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deleted[name] = true
}

// Reviews counts the TokenReviews.
func (c *Cluster) Reviews() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.reviews
}

func (c *Cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Header.Get("Authorization") != "Bearer "+c.HubToken:
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/openid/v1/jwks" && r.Header.Get("Accept") == "application/json":
		w.WriteHeader(http.StatusNotAcceptable) // A real one has them only as application/jwk-set+json.
	case r.URL.Path == "/openid/v1/jwks":
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{c.key.Public()}})
	case r.URL.Path == "/apis/authentication.k8s.io/v1/tokenreviews":
		Reply(http.StatusCreated, `{"status":`+c.review(r)+`}`)(w, r)
	default:
		http.NotFound(w, r)
	}
}

func (c *Cluster) review(r *http.Request) (status string) {
	var review struct {
		Spec struct {
			Token     string
			Audiences []string
		}
	}
	var claims struct {
		jwt.Claims
		Kubernetes struct {
			Pod struct {
				Name string `json:"name"`
			} `json:"pod"`
		} `json:"kubernetes.io"`
	}
	_ = json.NewDecoder(r.Body).Decode(&review)
	token, err := jwt.ParseSigned(review.Spec.Token, []jose.SignatureAlgorithm{jose.ES256})
	isSigned := err == nil && token.Claims(c.key.Public(), &claims) == nil
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reviews++
	if !isSigned || c.deleted[claims.Kubernetes.Pod.Name] || !slices.Equal(review.Spec.Audiences, claims.Audience) {
		return `{"error":"invalid bearer token"}`
	}
	return fmt.Sprintf(`{"authenticated":true,"audiences":[%q],"user":{"username":%q,"extra":{"authentication.kubernetes.io/pod-name":[%q]}}}`,
		claims.Audience[0], claims.Subject, claims.Kubernetes.Pod.Name)
}

// InProcess is a transport that calls a handler with no network between, as a
// test under synctest needs.
type InProcess http.HandlerFunc

// RoundTrip fails as a real transport does if the request ends before the handler.
func (handler InProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	served := r.Clone(r.Context())
	if served.Body == nil {
		served.Body = http.NoBody
	}
	handler(recorder, served)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return recorder.Result(), nil
}
