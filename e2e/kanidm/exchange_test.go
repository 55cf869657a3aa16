// Package kanidm_test holds the stand-in to what a real Kanidm does: each test runs on both.
package kanidm_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A suite is an issuer with one account, which may use the client kubernetes.
type suite struct {
	harness.Site
	harness.Directory
	apiToken string
}

func TestExchange(t *testing.T) {
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		s := suite{site, directory, directory.Grant(harness.Writer, "kubernetes")}
		t.Run("API tokens", s.testAPITokens)
		t.Run("claims", s.testClaims)
		t.Run("claim maps", s.testClaimMaps)
		t.Run("refused tokens", s.testRefusedTokens)
		t.Run("refused requests", s.testRefusedRequests)
		t.Run("deleted client", s.testDeletedClient)
		t.Run("replies", s.testReplies)
	})
}

func (s suite) client(t *testing.T, config exchange.Config) *exchange.Client {
	t.Helper()
	config.IssuerURL, config.Transport = s.URL, transport.NewPool(transport.Route{CA: string(s.CA)}, nil)
	config.Audience = cmp.Or(config.Audience, "kubernetes")
	if config.Scopes == nil {
		config.Scopes = []string{"openid", "groups"}
	}
	client, err := exchange.New(config)
	testkit.Check(t, err)
	return client
}

func presenting(apiToken string) exchange.Credentials {
	return exchange.Credentials{SubjectToken: exchange.NewSecret(apiToken)}
}

func (s suite) token(t *testing.T, config exchange.Config, apiToken string) exchange.Token {
	t.Helper()
	token, err := s.client(t, config).Exchange(t.Context(), presenting(apiToken))
	testkit.Check(t, err)
	return token
}

func (s suite) newToken(options devissuer.APITokenOptions) string {
	return s.NewAPIToken(harness.Writer.Name, options)
}

func (s suite) testAPITokens(t *testing.T) {
	expiry := time.Now().Add(time.Hour).Truncate(time.Second).UTC()
	for _, options := range []devissuer.APITokenOptions{
		{Label: "ordinary"}, {Label: "dated", Expiry: expiry, ReadWrite: true}, {Label: "compact", Compact: true},
	} {
		apiToken := s.newToken(options)
		token := s.token(t, exchange.Config{}, apiToken)
		if token.Claims.Username != "tofu-k8s" || token.Lifetime() != 899*time.Second || token.Claims.Algorithm != "ES256" || token.Claims.ID == "" {
			t.Errorf("%s: got %+v", options.Label, token)
		}
		want := jwt.APIToken{AccountID: token.Claims.Subject, Label: options.Label, Expiry: options.Expiry, ReadWrite: options.ReadWrite}
		if options.Compact {
			want = jwt.APIToken{Compact: true}
		}
		info, ok := jwt.ParseAPIToken(apiToken)
		want.ID = info.ID // The server chooses it.
		if !ok || info != want || len(info.ID) != len(token.Claims.Subject) {
			t.Errorf("%s: the API token reads as %+v, want %+v", options.Label, info, want)
		}
	}
}

func (s suite) testClaims(t *testing.T) {
	group := harness.Writer.Groups[0]
	if groups := s.token(t, exchange.Config{}, s.apiToken).Claims.Groups; !slices.Contains(groups, group+"@"+s.Domain) || slices.Contains(groups, group) {
		t.Errorf("scope groups gives %q", groups)
	}
	if groups := s.token(t, exchange.Config{Scopes: []string{"openid", "groups_name"}}, s.apiToken).Claims.Groups; !slices.Contains(groups, group) {
		t.Errorf("scope groups_name gives %q", groups)
	}
	if claims := s.token(t, exchange.Config{Token: exchange.AccessToken}, s.apiToken).Claims; len(claims.Groups) > 0 || claims.Username != "" {
		t.Errorf("the access token has %+v", claims)
	}
	legacy := devissuer.ClientFor("legacy", harness.Writer)
	legacy.LegacyCrypto, legacy.ShortNames, legacy.Origin = true, false, "https://app.example.com"
	s.AddClient(legacy)
	claims := s.token(t, exchange.Config{Audience: "legacy", Resource: legacy.Origin + "/api"}, s.apiToken).Claims
	if claims.Algorithm != "RS256" || claims.Username != "tofu-k8s@"+s.Domain || claims.Issuer != s.URL+"/oauth2/openid/legacy" {
		t.Errorf("a legacy client with SPNs gives %+v", claims)
	}
}

func (s suite) testClaimMaps(t *testing.T) {
	group, values := harness.Writer.Groups[0], []string{"admin", "viewer"}
	client := devissuer.ClientFor("mapped", harness.Writer)
	client.ClaimMaps = []devissuer.ClaimMap{
		{Claim: "as_array", Group: group, Values: values},
		{Claim: "as_csv", Group: group, Values: values, Join: ","},
		{Claim: "as_ssv", Group: group, Values: values, Join: " "},
		{Claim: "groups", Group: group, Values: values},
		{Claim: "of_others", Group: "others", Values: values},
	}
	s.AddClient(client)
	s.token(t, exchange.Config{Audience: "mapped", RequireClaims: map[string][]string{"as_array": values, "as_csv": values, "as_ssv": values}}, s.apiToken)
	for _, absent := range []string{"groups", "of_others"} {
		_, err := s.client(t, exchange.Config{Audience: "mapped", RequireClaims: map[string][]string{absent: values}}).Exchange(t.Context(), presenting(s.apiToken))
		wantRefusal(t, err, exchange.TokenInvalid, absent)
	}
}
