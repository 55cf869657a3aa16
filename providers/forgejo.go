package providers

import (
	"context"
	"net/http"
	"slices"
	"strings"
)

func init() {
	register(Provider{
		Name:      "forgejo",
		Variables: forgejoVariables,
		Overrides: forgejoOverrides,
		Programs:  []string{"git"},
		Blocks: []Block{{
			Type: "forgejo", Address: "host", AddressVariable: "FORGEJO_HOST",
			TokenVariable: "FORGEJO_API_TOKEN", Logins: []string{"api_token"}, Passwords: []string{"password"},
		}, {
			Type: "gitea", Address: "base_url", AddressVariable: "GITEA_BASE_URL",
			TokenVariable: "GITEA_TOKEN", Logins: []string{"token"}, Passwords: []string{"password"},
		}},
		ReadsTokenOnce:  true,
		SystemRootsOnly: true,
		Git:             true,
		APIPath:         "/api/v1",
		Challenge:       "Basic", // git asks its helper only after a Basic challenge.
		Authorize:       forgejoAuthorize,
		Failure:         forgejoFailure,
		Identify:        forgejoIdentify,
	})
}

func forgejoVariables(a Access) map[string]string {
	variables := map[string]string{"FORGEJO_API_TOKEN": a.Token, "GITEA_TOKEN": a.Token}
	if a.URL != "" {
		variables["FORGEJO_HOST"], variables["GITEA_BASE_URL"] = a.URL, a.URL
	}
	return variables
}

func forgejoOverrides(_ Access, name, _ string) bool {
	return slices.Contains([]string{"FORGEJO_USERNAME", "FORGEJO_PASSWORD", "GITEA_USERNAME", "GITEA_PASSWORD"}, name)
}

// forgejoAuthorize keeps the client's scheme, except that the API never gets
// Basic: that is the scheme with which a caller may create more tokens.
func forgejoAuthorize(r *http.Request, credential string) {
	scheme, _, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	switch {
	case strings.EqualFold(scheme, "Bearer"):
		authorizeBearer(r, credential)
	case strings.EqualFold(scheme, "Basic") && !isForgejoAPI(r):
		r.SetBasicAuth("tokenbroker", credential)
	default:
		r.Header.Set("Authorization", "token "+credential)
	}
}

func isForgejoAPI(r *http.Request) bool {
	return strings.Contains(r.URL.Path, "/api/") && strings.Contains(r.URL.Path, "/v1/")
}

// git shows a plain-text body as "remote: ...". The API's clients read the
// proxy's usual JSON.
func forgejoFailure(r *http.Request, _ int, message string) (http.Header, []byte) {
	if isForgejoAPI(r) {
		return nil, nil
	}
	return http.Header{"Content-Type": {"text/plain; charset=utf-8"}}, []byte(message + "\n")
}

func forgejoIdentify(ctx context.Context, p Probe) (Identity, error) {
	refused := refusal("Forgejo refused the token",
		"create a token with the scope read:user under Settings > Applications, and put it in static_token_file; "+
			"check that its user may sign in")
	if strings.Count(p.Token, ".") == 2 {
		refused = refusal("Forgejo refused the JWT",
			"Forgejo 16 needs an integration with its issuer, audience and sub and the scope read:user, "+
				"and must reach and trust the issuer; no Forgejo takes a Kanidm token (see docs/forgejo.md)")
	}
	var user struct{ Login string }
	err := p.ask(ctx, "/api/v1/user", "", &user, refused)
	return identified(Identity{Username: user.Login}, err)
}
