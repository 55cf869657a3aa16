package devissuer

import (
	"crypto/rand"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	exchangeGrant   = "urn:ietf:params:oauth:grant-type:token-exchange"
	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
)

var scopeSyntax = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\w+(?:(?:[-.:]|://)\w+)*$`)
})

func (iss *Issuer) pathClient(w http.ResponseWriter, r *http.Request) (*client, bool) {
	c, ok := iss.clients[r.PathValue("client")]
	if !ok {
		writeJSON(w, http.StatusNotFound, "nomatchingentries")
	}
	return c, ok
}

func (iss *Issuer) serveDiscovery(w http.ResponseWriter, r *http.Request) {
	c, ok := iss.pathClient(w, r)
	if !ok {
		return
	}
	grants := []string{"authorization_code", exchangeGrant}
	if iss.olderThan(9, 0) {
		grants = grants[:1]
	}
	issuer := iss.IssuerURL(c.Name)
	writeJSON(w, http.StatusOK, struct {
		Issuer        string   `json:"issuer"`
		Authorization string   `json:"authorization_endpoint"`
		Token         string   `json:"token_endpoint"`
		Keys          string   `json:"jwks_uri"`
		Responses     []string `json:"response_types_supported"`
		Grants        []string `json:"grant_types_supported"`
		Subjects      []string `json:"subject_types_supported"`
		Algorithms    []string `json:"id_token_signing_alg_values_supported"`
		ClientAuth    []string `json:"token_endpoint_auth_methods_supported"`
	}{
		issuer, iss.URL + "/ui/oauth2", iss.URL + "/oauth2/token", issuer + "/public_key.jwk",
		[]string{"code"}, grants, []string{"public"}, []string{string(c.key.algorithm)},
		[]string{"client_secret_basic", "client_secret_post"},
	})
}

func (iss *Issuer) serveToken(w http.ResponseWriter, r *http.Request) {
	form := r.PostForm
	if form.Get("grant_type") != exchangeGrant || iss.olderThan(9, 0) ||
		!form.Has("subject_token") || !form.Has("subject_token_type") {
		http.Error(w, "Failed to deserialize form body", http.StatusUnprocessableEntity)
		return
	}
	clientID, _, hasSecret := r.BasicAuth()
	if !hasSecret {
		clientID, hasSecret = form.Get("client_id"), form.Has("client_secret")
	}
	c, ok := iss.clients[clientID]
	if !ok {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	account, authenticated := iss.authenticate(form.Get("subject_token"))
	scopes := strings.Fields(form.Get("scope"))
	if refusal := c.refusal(form, hasSecret, account, authenticated, scopes); refusal != "" {
		writeJSON(w, http.StatusBadRequest, map[string]string{"error": refusal})
		return
	}

	iss.exchanges[c.Name]++
	slices.Sort(scopes)
	accessToken, idToken := iss.issue(c, account, scopes)
	issuedType := accessTokenType
	if iss.olderThan(11, 1) {
		issuedType = "AccessToken"
	}
	writeJSON(w, http.StatusOK, struct {
		AccessToken  string `json:"access_token"`
		TokenType    string `json:"token_type"`
		IssuedType   string `json:"issued_token_type"`
		ExpiresIn    int    `json:"expires_in"`
		RefreshToken string `json:"refresh_token"`
		Scope        string `json:"scope"`
		IDToken      string `json:"id_token,omitempty"`
	}{accessToken, "Bearer", issuedType, int(iss.lifetime.Seconds()), "refresh-" + rand.Text(), strings.Join(scopes, " "), idToken})
}

// refusal makes Kanidm's checks in Kanidm's order, which decides the error
// when a request has several faults.
func (c *client) refusal(form url.Values, hasSecret bool, account Account, authenticated bool, scopes []string) string {
	resource, err := url.Parse(form.Get("resource"))
	switch {
	case hasSecret, form.Has("actor_token"), form.Has("actor_token_type"),
		form.Has("requested_token_type") && form.Get("requested_token_type") != accessTokenType:
		return "invalid_request"
	case form.Has("audience") && form.Get("audience") != c.Name:
		return "invalid_target"
	case form.Has("resource") && (err != nil || !resource.IsAbs() || strings.Contains(form.Get("resource"), "#")):
		return "invalid_request"
	case form.Has("resource") && resource.Scheme+"://"+resource.Host != c.Origin:
		return "invalid_target"
	case form.Get("subject_token_type") != accessTokenType, !authenticated, len(scopes) == 0:
		return "invalid_request"
	case slices.ContainsFunc(scopes, func(s string) bool { return !scopeSyntax().MatchString(s) }):
		return "invalid_scope"
	case slices.ContainsFunc(scopes, func(s string) bool { return !c.grants(account, s) }):
		return "access_denied"
	}
	return ""
}
