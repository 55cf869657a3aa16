package providers

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
)

func init() {
	register(Provider{
		Name:      "argocd",
		Variables: argocdVariables,
		Overrides: []string{"ARGOCD_AUTH_USERNAME", "ARGOCD_AUTH_PASSWORD"},
		Key:       argocdKey,
		Authorize: argocdAuthorize,
		Identify:  argocdIdentify,
	})
}

func argocdVariables(a Access) map[string]string {
	variables := map[string]string{"ARGOCD_AUTH_TOKEN": a.Token}
	if a.URL == nil {
		return variables
	}
	port := "443"
	var options [][]string
	if a.URL.Scheme == "http" {
		port, options = "80", append(options, []string{"--plaintext"})
	}
	if a.URL.Port() != "" {
		port = a.URL.Port()
	}
	variables["ARGOCD_SERVER"] = net.JoinHostPort(a.URL.Hostname(), port)
	if a.CAFile != "" {
		options = append(options, []string{"--server-crt", `'` + strings.ReplaceAll(a.CAFile, `'`, `'\''`) + `'`})
	}
	if prefix := strings.Trim(a.URL.EscapedPath(), "/"); prefix != "" {
		options = append(options, []string{"--grpc-web-root-path", prefix})
	}
	inherited := a.Environment["ARGOCD_OPTS"]
	merged := inherited
	for _, option := range options {
		if !slices.Contains(strings.Fields(inherited), option[0]) {
			merged = strings.TrimSpace(merged + " " + strings.Join(option, " "))
		}
	}
	if merged != "" {
		variables["ARGOCD_OPTS"] = merged
	}
	return variables
}

func argocdKey(r *http.Request) string {
	if key := r.Header.Get("Token"); key != "" {
		return key
	}
	return authorizationKey(r)
}

// Argo CD prefers the token metadata, even when empty, so it must not keep the
// key. Gateways read Authorization.
func argocdAuthorize(r *http.Request, credential string) {
	r.Header.Del("Grpc-Metadata-Token")
	if _, sent := r.Header["Token"]; sent {
		r.Header.Set("Token", credential)
	}
	authorizeBearer(r, credential)
}

// Version and settings need no token, and a bad token becomes anonymous, so
// only userinfo shows what Argo CD makes of it.
func argocdIdentify(ctx context.Context, p Probe) (Identity, error) {
	info, status, err := ask[struct {
		LoggedIn bool
		Identity
	}](ctx, p, http.MethodGet, "/api/v1/session/userinfo", "Bearer", "")
	hint := "check that the token is current, and that any gateway in front of Argo CD exchanges it"
	if p.Issuer != "" {
		hint = fmt.Sprintf("in argocd-cm, oidc.config needs issuer %s and clientID %q, without enableUserInfoGroups; or set audience to the client that Argo CD uses",
			p.Issuer, p.Audience)
	}
	switch {
	case err != nil:
		return Identity{}, err
	case status == http.StatusUnauthorized:
		return Identity{}, &Refusal{"Argo CD refused the token", hint}
	case info == nil:
		return Identity{}, unrecognisedReply("Argo CD", status)
	case !info.LoggedIn:
		return Identity{}, &Refusal{"Argo CD ignores the token and treats the caller as anonymous", hint}
	}
	return info.Identity, nil
}
