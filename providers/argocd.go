package providers

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
)

func init() {
	register(Provider{
		Name:            "argocd",
		Variables:       argocdVariables,
		Overrides:       []string{"ARGOCD_AUTH_USERNAME", "ARGOCD_AUTH_PASSWORD"},
		Rivals:          argocdRivals,
		CheckBlock:      argocdCheckBlock,
		Programs:        []string{"argocd"},
		ReadsTokenOnce:  true,
		SystemRootsOnly: true,
		Key:             argocdKey,
		Authorize:       argocdAuthorize,
		Identify:        argocdIdentify,
		NameHint:        "give the account a mail address, add email to the client's scope map, and set scopes to `openid groups email`",
	})
}

func argocdVariables(a Access) map[string]string {
	variables := map[string]string{"ARGOCD_AUTH_TOKEN": a.Token}
	if a.URL == nil {
		return variables
	}
	variables["ARGOCD_SERVER"] = net.JoinHostPort(a.URL.Hostname(), port(a.URL))

	// Of two flags with one name, the CLI takes the last.
	options := a.Environment["ARGOCD_OPTS"]
	inherited := argocdFlags(options)
	if a.URL.Scheme == "http" && inherited["plaintext"] != "true" {
		options += " --plaintext"
	}
	for _, flag := range [][2]string{
		{"server-crt", a.CAFile}, {"client-crt", a.ClientCertFile}, {"client-crt-key", a.ClientKeyFile},
		{"grpc-web-root-path", strings.Trim(a.URL.EscapedPath(), "/")},
	} {
		if name, value := flag[0], flag[1]; value != "" && inherited[name] != value {
			options += " " + shellquote.Join("--"+name, value)
		}
	}
	// The CLI's own settings can turn TLS checks off, and it renews an expired
	// login from them and uses that. No file has the empty name.
	if path, named := inherited["config"]; !named || path != "" {
		options += " --config ''"
	}
	variables["ARGOCD_OPTS"] = strings.TrimSpace(options)
	return variables
}

// argocdFlags reads ARGOCD_OPTS as the CLI does. A flag without a value is "true".
func argocdFlags(options string) map[string]string {
	words, _ := shellquote.Split(options) // The CLI refuses to start on bad quoting.
	flags, last := map[string]string{}, ""
	for _, word := range words {
		flag, isFlag := strings.CutPrefix(word, "--")
		name, value, joined := strings.Cut(flag, "=")
		if _, seen := flags[name]; !isFlag {
			flags[last] = word
		} else if !joined {
			flags[name], last = "true", name
		} else if !seen {
			flags[name] = value
		}
	}
	return flags
}

func argocdRivals(a Access, c Call) []Conflict {
	conflicts := unverified(a, c, "ARGOCD_INSECURE")
	if !c.OnlyOpenTofu {
		conflicts = slices.Concat(conflicts, argocdFlagRivals(a, c), argocdLoginRivals(a, c))
	}
	return append(conflicts, needsProxy(a, map[string]bool{
		"ca_file": a.CAFile != "" && runtime.GOOS == "darwin", "a path in url": a.URL != nil && a.URL.Path != "",
		"tls_server_name": a.TLSServerName != "", "https_proxy": a.HTTPSProxy != "", "client_cert_file": a.ClientCertFile != "",
	})...)
}

func argocdFlagRivals(a Access, c Call) []Conflict {
	flags := argocdFlags(c.Environment["ARGOCD_OPTS"])
	rivals := []string{"auth-token", "insecure", "core"}
	if a.URL != nil {
		rivals = append(rivals, "port-forward", "port-forward-namespace")
		if a.namesAnother(flags["server"] + a.URL.Path) {
			rivals = append(rivals, "server")
		}
		if a.URL.Scheme == "https" {
			rivals = append(rivals, "plaintext")
		}
	}
	for header := range strings.SplitSeq(strings.ToLower(flags["header"]), ",") {
		if name, _, _ := strings.Cut(header, ":"); strings.Trim(name, `" `) == "token" {
			rivals = append(rivals, "header")
		}
	}
	var conflicts []Conflict
	for _, name := range slices.Compact(rivals) {
		if flags[name] != "" && flags[name] != "false" {
			conflicts = append(conflicts, stop(
				fmt.Sprintf("ARGOCD_OPTS has --%s, which would override the identity, the address or the TLS check of target %s", name, a.Target),
				"remove --"+name+" from ARGOCD_OPTS")...)
		}
	}
	return conflicts
}

// argocdLoginRivals is for a target without a url, where the CLI still reads its own settings to find the server.
func argocdLoginRivals(a Access, c Call) []Conflict {
	if a.URL != nil {
		return nil
	}
	paths := []string{c.homeFile(".argocd", "config"), c.homeFile(".config", "argocd", "config")}
	if folder := c.Environment["XDG_CONFIG_HOME"]; folder != "" {
		paths[1] = filepath.Join(folder, "argocd", "config")
	}
	if folder := c.Environment["ARGOCD_CONFIG_DIR"]; folder != "" {
		paths = []string{filepath.Join(folder, "config")}
	}
	if path, named := argocdFlags(c.Environment["ARGOCD_OPTS"])["config"]; named {
		paths = []string{path}
	}
	for _, path := range paths {
		if content := contentOf(path); strings.Contains(content, "refresh-token:") || strings.Contains(content, "insecure: true") {
			return stop(fmt.Sprintf("%s has a login or skips TLS checks, and the CLI would prefer it to target %s", path, a.Target),
				"set url on the target, so that the CLI does not read that file")
		}
	}
	return nil
}

func argocdCheckBlock(a Access, c Call, b Block) []Conflict {
	_, ownToken := b.Arguments["auth_token"]
	ownWay := isOn(b.Arguments["core"]) || isOn(b.Arguments["port_forward"]) || isOn(b.Arguments["use_local_config"]) || b.sets("port_forward_with_namespace")
	if !b.isProvider("argocd") || a.URL == nil || ownToken || ownWay || c.Environment["ARGOCD_AUTH_TOKEN"] != a.Token {
		return nil
	}
	switch address, plain := b.Arguments["server_addr"], b.Arguments["plain_text"]; {
	case address == Computed:
		return nil
	case address != "" && a.namesAnother(address+a.URL.Path): // A user name and a password lose to our token.
		return sentElsewhere(a, b, "server_addr", "auth_token")
	case plain == "true" && a.URL.Scheme == "https":
		return stop(fmt.Sprintf("%s sets plain_text, but target %s is reached over TLS, so the provider would hang", b, a.Target),
			"remove plain_text, or set proxy_addr on the target")
	case !isOn(plain) && a.URL.Scheme == "http":
		return stop(fmt.Sprintf("%s would use TLS, but target %s is reached without it", b, a.Target),
			"add plain_text = true to the block: no variable can set it")
	case a.URL.Path != "" && !b.sets("grpc_web_root_path"):
		return stop(fmt.Sprintf("%s would ignore the path in the url of target %s", b, a.Target),
			fmt.Sprintf("add grpc_web_root_path = %q to the block, or set proxy_addr on the target", strings.Trim(a.URL.Path, "/")))
	}
	return skipsVerification(a, b, "insecure")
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
