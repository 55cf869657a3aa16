package providers

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

func init() {
	register(Provider{
		Name:      "argocd",
		Variables: argocdVariables,
		Overrides: argocdOverrides,
		Programs:  []string{"argocd"},
		Blocks: []Block{{
			Type: "argocd", Address: "server_addr", AddressVariable: "ARGOCD_SERVER",
			TokenVariable: "ARGOCD_AUTH_TOKEN",
			Tunnels:       []string{"port_forward", "port_forward_with_namespace", "use_local_config", "core"},
			Logins:        []string{"auth_token"},
			Passwords:     []string{"password", "use_local_config", "core"},
		}},
		CheckBlock:      argocdCheckBlock,
		ReadsTokenOnce:  true,
		SystemRootsOnly: true,
		KeyHeader:       "Token",
		Authorize:       argocdAuthorize,
		Identify:        argocdIdentify,
		NameHint: "give the account a mail address, add email to the client's scope map, " +
			"and set scopes to `openid groups email`",
	})
}

// A proxy verifies the service by itself, so ARGOCD_INSECURE harms only a tool that has the token.
func argocdOverrides(a Access, name, value string) bool {
	return name == "ARGOCD_AUTH_USERNAME" || name == "ARGOCD_AUTH_PASSWORD" ||
		name == "ARGOCD_INSECURE" && a.Upstream == "" && isOn(value)
}

func argocdVariables(a Access) map[string]string {
	variables := map[string]string{"ARGOCD_AUTH_TOKEN": a.Token}
	// The CLI takes flags from ARGOCD_OPTS. It gets ours, and loses those for another login or address.
	ours, rivals := []string(nil), []string{"--auth-token", "--insecure", "--core"}
	if u, _ := url.Parse(a.URL); a.URL != "" {
		variables["ARGOCD_SERVER"] = transport.HostPort(u)
		rivals = append(rivals, "--server", "--plaintext", "--port-forward", "--port-forward-namespace")
		if u.Scheme == "http" {
			ours = append(ours, "--plaintext")
		}
		for _, flag := range [][]string{
			{"--server-crt", a.CAFile}, {"--client-crt", a.ClientCertFile}, {"--client-crt-key", a.ClientKeyFile},
			{"--grpc-web-root-path", strings.Trim(u.EscapedPath(), "/")},
		} {
			if flag[1] != "" {
				ours = append(ours, flag...)
			}
		}
	}
	// The CLI's own settings can turn TLS checks off, and it renews an expired
	// login from them and uses that. No file has the empty name.
	ours = append(ours, "--config", "")
	theirs := withoutFlags(a.Environment["ARGOCD_OPTS"], append(rivals, ours...))
	variables["ARGOCD_OPTS"] = theirs + shellquote.Join(ours...)

	// The OpenTofu provider uses TLS unless its block says otherwise, and trusts only the system's roots. On Linux,
	// Go adds every file in these folders to them. The proxy's folder has certificates for loopback alone.
	if a.Upstream != "" && a.ProxyCAFile != "" {
		folders := cmp.Or(a.Environment["SSL_CERT_DIR"], "/etc/ssl/certs:/etc/pki/tls/certs")
		own := ":" + filepath.Dir(a.ProxyCAFile)
		variables["SSL_CERT_DIR"] = strings.Replace(folders, own, "", 1) + own
	}
	return variables
}

// hasTokenHeader matches a flag whose value is the header named token, or a list that has it.
var hasTokenHeader = regexp.MustCompile(`(?i)[ =,'"]token *:`).MatchString

// withoutFlags returns ARGOCD_OPTS but for the named flags, and any header that carries a token.
func withoutFlags(options string, names []string) (kept string) {
	for _, flag := range strings.Split(" "+strings.Join(strings.Fields(options), " "), " --")[1:] {
		name := flag[:strings.IndexAny(flag+" ", " =")]
		if !slices.Contains(names, "--"+name) && !hasTokenHeader(flag) {
			kept += "--" + flag + " "
		}
	}
	return kept
}

// argocdCheckBlock finds what only the block can set. The proxy takes both TLS and plain text.
func argocdCheckBlock(t client.Target, arguments map[string]string) (cause, cure string) {
	u, _ := url.Parse(t.URL)
	switch plain := arguments["plain_text"]; {
	case plain == "true" && u.Scheme == "https":
		return "sets plain_text, but target {target} is reached over TLS, so the provider would hang",
			"remove plain_text"
	case cmp.Or(plain, "false") == "false" && u.Scheme == "http" && (t.Upstream == "" || runtime.GOOS != "linux"):
		return "would use TLS, but target {target} is reached without it",
			"add plain_text = true to the block: no variable can set it"
	case u.Path != "" && arguments["grpc_web_root_path"] == "":
		return "would ignore the path in the url of target {target}",
			fmt.Sprintf("add grpc_web_root_path = %q to the block", u.Path[1:])
	}
	return "", ""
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
	var info struct {
		LoggedIn bool
		Identity
	}
	hint := "check that the token is current, and that any gateway in front of Argo CD exchanges it"
	if p.Issuer != "" {
		hint = fmt.Sprintf("in argocd-cm, oidc.config needs issuer %s and clientID %q, without enableUserInfoGroups; "+
			"or set audience to the client that Argo CD uses", p.Issuer, p.Audience)
	}
	refused := refusal("Argo CD refused the token, or ignores it and treats the caller as anonymous", hint)
	err := p.ask(ctx, "/api/v1/session/userinfo", "", &info, refused)
	if err == nil && !info.LoggedIn {
		err = refused
	}
	return info.Identity, err
}
