package providers

import (
	"net/http"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

func init() {
	register(Provider{
		Name:      "generic",
		Variables: genericVariables,
		Overrides: genericOverrides,
		Authorize: authorizeBearer,
		Advice: "if the service is Kubernetes, Argo CD or Forgejo, set provider: " +
			"until then its tools do not use this target",
	})
}

// AWS's clients need no provider, since a target's own variables can point them at its token file.
// They prefer a key to that file.
func genericOverrides(a Access, name, _ string) bool {
	return FeedsAWS(a.Target) && (name == "AWS_ACCESS_KEY_ID" || name == "AWS_ACCESS_KEY")
}

// FeedsAWS reports whether a target's own variables give AWS's clients its token file.
func FeedsAWS(t client.Target) bool {
	return t.Variables["AWS_WEB_IDENTITY_TOKEN_FILE"] == "{token_file}"
}

// genericVariables gives a target named my-api MY_API_TOKEN, MY_API_URL and MY_API_CA_FILE.
func genericVariables(a Access) map[string]string {
	prefix := text.VariablePart(a.Name)
	if strings.IndexAny(prefix, "0123456789") == 0 {
		prefix = "_" + prefix
	}
	variables := map[string]string{prefix + "_TOKEN": a.Token}
	if a.URL != "" {
		variables[prefix+"_URL"] = a.URL
	}
	if a.CAFile != "" {
		variables[prefix+"_CA_FILE"] = a.CAFile
	}
	return variables
}

// authorizationKey reads `Bearer X`, `token X`, and X as a Basic password.
func authorizationKey(r *http.Request) string {
	if user, password, ok := r.BasicAuth(); ok {
		if password == "" || password == "x-oauth-basic" {
			return user
		}
		return password
	}
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") || strings.EqualFold(scheme, "token") {
		return strings.TrimSpace(key)
	}
	return ""
}

func authorizeBearer(r *http.Request, credential string) {
	r.Header.Set("Authorization", "Bearer "+credential)
}
