package providers

import (
	"context"
	"net/http"
	"runtime"
	"strings"
)

func init() {
	register(Provider{
		Name:            "forgejo",
		Variables:       forgejoVariables,
		Overrides:       []string{"FORGEJO_USERNAME", "FORGEJO_PASSWORD", "GITEA_USERNAME", "GITEA_PASSWORD"},
		Rivals:          forgejoRivals,
		CheckBlock:      forgejoCheckBlock,
		Programs:        []string{"git"},
		ReadsTokenOnce:  true,
		SystemRootsOnly: true,
		Git:             true,
		APIPath:         "/api/v1",
		Challenge:       "Basic", // git asks its helper only after a Basic challenge.
		Key:             authorizationKey,
		Authorize:       forgejoAuthorize,
		Failure:         forgejoFailure,
		Identify:        forgejoIdentify,
	})
}

func forgejoVariables(a Access) map[string]string {
	variables := map[string]string{"FORGEJO_API_TOKEN": a.Token, "GITEA_TOKEN": a.Token}
	if a.URL != nil {
		variables["FORGEJO_HOST"], variables["GITEA_BASE_URL"] = a.URL.String(), a.URL.String()
	}
	return variables
}

// forgejoRivals has only notes: the providers read no file, and no variable but ours
// and the Overrides. What git reads is the same for every target that serves it.
func forgejoRivals(a Access, _ Call) []Conflict {
	return needsProxy(a, map[string]bool{
		"ca_file": a.CAFile != "" && runtime.GOOS == "darwin", "tls_server_name": a.TLSServerName != "",
		"https_proxy": a.HTTPSProxy != "", "client_cert_file": a.ClientCertFile != "",
	})
}

func forgejoCheckBlock(a Access, c Call, b Block) []Conflict {
	address, token, variable := "host", "api_token", "FORGEJO_API_TOKEN"
	if b.isProvider("gitea") {
		address, token, variable = "base_url", "token", "GITEA_TOKEN"
	} else if !b.isProvider("forgejo") {
		return nil
	}
	if _, own := b.Arguments[token]; own || c.Environment[variable] != a.Token {
		return nil
	}
	if a.namesAnother(b.Arguments[address]) {
		return sentElsewhere(a, b, address, token)
	}
	return skipsVerification(a, b, "insecure")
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
	user, status, err := ask[struct{ Login string }](ctx, p, http.MethodGet, "/api/v1/user", "token", "")
	switch {
	case err != nil:
		return Identity{}, err
	case status == http.StatusUnauthorized && strings.Count(p.Token, ".") == 2:
		return Identity{}, &Refusal{
			"Forgejo refused the JWT: stock Forgejo takes no token from Kanidm",
			"give the target a Forgejo API token in static_token_file, with proxy_addr; or put a gateway that verifies the JWT in front of Forgejo",
		}
	case status == http.StatusUnauthorized:
		return Identity{}, &Refusal{"Forgejo refused the token", "create a token under Settings > Applications and put it in static_token_file"}
	case status == http.StatusForbidden:
		return Identity{}, &Refusal{"Forgejo will not say whose token this is", "give the token the scope read:user, and check that its user may sign in"}
	case user == nil || user.Login == "":
		return Identity{}, unrecognisedReply("Forgejo", status)
	}
	return Identity{Username: user.Login}, nil
}
