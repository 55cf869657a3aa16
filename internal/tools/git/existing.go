package git

import (
	"cmp"
	"context"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// An existingSetting is one that git has already. In http.https://example.com/.proxy,
// the section is http, the URL is https://example.com/, and the name is proxy.
type existingSetting struct {
	// scope is system, global, local, worktree or command.
	scope, section, url, name, value string
}

// readSettings asks git for its settings in the current folder, in the order in which it reads them.
// Without a working git there are none to fear.
func readSettings(environment variables.Environment) (settings []existingSetting) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second) // git hangs on a dead network mount.
	defer cancel()
	git := exec.CommandContext(ctx, "git", "config", "--list", "--show-scope", "--null")
	git.Env, git.WaitDelay = environment.List(), time.Second
	listing, _ := git.Output()
	for fields := strings.Split(string(listing), "\x00"); len(fields) > 1; fields = fields[2:] {
		key, value, _ := strings.Cut(fields[1], "\n")
		section, rest, _ := strings.Cut(key, ".")
		dot := strings.LastIndex(rest, ".")
		settings = append(settings, existingSetting{fields[0], section, rest[:max(dot, 0)], rest[dot+1:], value})
	}
	return settings
}

// scopes lists the URLs for which our settings are given, since git prefers the setting with the
// longest URL. They are the service, and each part of it that has an http setting of its own.
func (b *builder) scopes(service string) []string {
	scopes := []string{service}
	hasLogin := slices.ContainsFunc(b.existing, func(s existingSetting) bool {
		return s.isLogin() && s.scope != "command"
	})
	for _, s := range b.existing {
		if s.section == "http" && transport.Within(s.url, service) {
			scopes = append(scopes, s.url)
		}
		// git-lfs cannot clear a header, such as the one that a CI checkout leaves, but reads only
		// those with the longest URL. So the owners of the checkout's repositories are added.
		if repository, isOwn := strings.CutPrefix(s.value, service+"/"); isOwn && hasLogin && s.name == "url" {
			owner, _, _ := strings.Cut(repository, "/")
			scopes = append(scopes, service+"/"+owner)
		}
	}
	return text.Unique(scopes)
}

// isLogin reports whether a setting is a header that says who the caller is.
func (s existingSetting) isLogin() bool {
	name, _, _ := strings.Cut(strings.ToLower(s.value), ":")
	return s.name == "extraheader" && slices.Contains([]string{"authorization", "sudo"}, strings.TrimSpace(name))
}

// setHeaders gives an address the extra headers that git has for scope, with ours in place of any login.
func (b *builder) setHeaders(address, scope, ours string) {
	headers := []string{""} // The empty value clears the list.
	_, host, _ := strings.Cut(scope, "://")
	firstLabel, _, _ := strings.Cut(host, ".")
	for _, s := range b.existing {
		switch applies := s.url == "" || transport.Within(scope, strings.Replace(s.url, "*", firstLabel, 1)); {
		case s.name != "extraheader" || !applies || s.isLogin():
		case s.value == "":
			headers = headers[:1]
		default:
			headers = append(headers, s.value)
		}
	}
	for _, header := range headers {
		b.set("http."+address+".extraHeader", header)
		// It may be the user's secret for a gateway. Masking a short value would blot out innocent words in a log.
		if _, value, _ := strings.Cut(header, ": "); len(value) >= 12 {
			b.secrets = append(b.secrets, value)
		}
	}
	if ours != "" {
		b.set("http."+address+".extraHeader", ours)
	}
}

// findRivals looks for what no setting of ours can beat.
func (b *builder) findRivals(t client.Target) {
	service, isDirect := serviceOf(t), t.Proxy == ""
	needsTLS := isDirect && strings.HasPrefix(service, "https:")
	stop := func(cause, cure string) {
		b.stop(cause+", so git would not act as target "+t.Name+", or not at its verified address", cure)
	}
	hasLFS := slices.ContainsFunc(b.existing, func(s existingSetting) bool { return s.url == "lfs" })
	for _, s := range b.existing {
		switch {
		case s.scope == "command" && strings.HasPrefix(s.url, "http://"): // An earlier call led git to its proxy.
		case s.section == "url" && s.leadsAway(service+"/"):
			stop("one of git's url.*.insteadOf rules leads the URLs of "+service+" elsewhere, such as to SSH",
				"remove that rule: `git config --show-origin --get-regexp insteadof` shows where it is")
		case !isDirect || !hasLFS || s.scope == "command":
		// A checkout's header for the whole service loses to the owners that scopes adds.
		case s.isLogin() && transport.Within(s.url, service) &&
			(s.scope != "local" || !transport.Within(service, s.url)):
			stop("git's setting http.*.extraHeader holds a credential for "+service,
				"remove it: `git config --show-origin --name-only --get-regexp extraheader` shows where it is")
		case s.name == "sslverify" && s.url == "" && needsTLS &&
			slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(s.value)):
			stop("git's setting http.sslVerify is off, which git-lfs applies to every server",
				"remove it; for a private CA, set ca_file on the target")
		}
	}
	// It beats every setting, whatever its value.
	if _, isSet := b.Inherited["GIT_SSL_NO_VERIFY"]; isSet && needsTLS {
		stop("GIT_SSL_NO_VERIFY is set", "unset GIT_SSL_NO_VERIFY; for a private CA, set ca_file on the target")
	}
	if ours := t.ClientCertFile; needsTLS && ours != "" && cmp.Or(b.Inherited["GIT_SSL_CERT"], ours) != ours {
		stop("GIT_SSL_CERT is set", "unset GIT_SSL_CERT and GIT_SSL_KEY, and name your files in git's settings instead")
	}
}

// leadsAway reports whether an insteadOf rule turns addresses of the service into those of anything else.
func (s existingSetting) leadsAway(service string) bool {
	rewritten := s.url + service[min(len(s.value), len(service)):]
	return (strings.HasPrefix(service, s.value) || strings.HasPrefix(s.value, service)) &&
		(!strings.Contains(rewritten, "://") || !transport.Within(rewritten, service))
}
