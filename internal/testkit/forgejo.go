package testkit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// An Integration stands in for an Authorized Integration of Forgejo 16. It admits a request by Forgejo's rules,
// and then passes it to Next. Git gets in as it does in source that is later than commit 0d71227cb2.
type Integration struct {
	// A token must have exactly these claims.
	Issuer, Audience, Subject string
	// Transport leads to the issuer. It follows no redirect.
	Transport http.RoundTripper
	Next      http.Handler

	mu    sync.Mutex
	cache map[string]cachedDocument
}

type cachedDocument struct {
	body    []byte
	fetched time.Time
}

func (i *Integration) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if _, password, isBasic := r.BasicAuth(); isBasic && !strings.HasPrefix(r.URL.Path, "/api/") {
		token = password
	} else if !strings.EqualFold(scheme, "Bearer") && !strings.EqualFold(scheme, "token") {
		token = ""
	}
	if err := i.Verify(token); err != nil {
		w.Header().Set("WWW-Authenticate", `Basic realm="Forgejo"`)
		// Forgejo quotes the token too.
		Reply(http.StatusUnauthorized, fmt.Sprintf(`{"message":%q}`, token+": "+err.Error()))(w, r)
		return
	}
	i.Next.ServeHTTP(w, r)
}

// Verify says why Forgejo would refuse a token.
func (i *Integration) Verify(token string) error {
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256, jose.RS256})
	if err != nil {
		return err
	}
	var metadata struct {
		Issuer     string   `json:"issuer"`
		KeysURL    string   `json:"jwks_uri"`
		Algorithms []string `json:"id_token_signing_alg_values_supported"`
	}
	if err := i.fetch(i.Issuer+"/.well-known/openid-configuration", &metadata); err != nil {
		return err
	}
	header := parsed.Headers[0]
	switch {
	case metadata.Issuer != i.Issuer:
		return errors.New("the metadata names another issuer")
	case !slices.Contains(metadata.Algorithms, header.Algorithm):
		return errors.New("the metadata does not list the algorithm")
	case Must(url.Parse(metadata.KeysURL)).Host != Must(url.Parse(i.Issuer)).Host:
		return errors.New("jwks_uri is on another host")
	}
	var keys jose.JSONWebKeySet
	if err := i.fetch(metadata.KeysURL, &keys); err != nil {
		return err
	}
	if header.KeyID == "" || len(keys.Key(header.KeyID)) == 0 {
		return errors.New("the kid is unknown") // This causes no new fetch.
	}
	var claims jwt.Claims
	if err := parsed.Claims(keys, &claims); err != nil {
		return err
	}
	if !slices.Equal(claims.Audience, jwt.Audience{i.Audience}) {
		return errors.New("the token must have the integration's audience, and no other")
	}
	return claims.ValidateWithLeeway(jwt.Expected{Issuer: i.Issuer, Subject: i.Subject}, 0)
}

// fetch keeps a good document for ten minutes.
func (i *Integration) fetch(address string, document any) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if cached := i.cache[address]; time.Since(cached.fetched) < 10*time.Minute {
		return json.Unmarshal(cached.body, document)
	}
	if !strings.HasPrefix(address, "https://") {
		return errors.New(address + " is not HTTPS")
	}
	reply, err := i.Transport.RoundTrip(Must(http.NewRequest(http.MethodGet, address, nil)))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(reply.Body, 16<<10)) // A short body is no JSON.
	if reply.StatusCode != http.StatusOK || json.Unmarshal(body, document) != nil {
		return fmt.Errorf("%s: status %d, or no JSON within 16 KiB", address, reply.StatusCode)
	}
	if i.cache == nil {
		i.cache = map[string]cachedDocument{}
	}
	i.cache[address] = cachedDocument{body, time.Now()}
	return nil
}
