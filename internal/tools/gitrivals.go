package tools

import (
	"bytes"
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// This file lists where else git and git-lfs take a credential, an address or a CA
// from. What a setting of ours can beat is in gitHTTPSettings, and the rest stops the run.

// gitHTTPSettings say how to reach a target, and undo the existing settings that would have git act as someone else.
func gitHTTPSettings(target client.Target, existing []gitSetting) []gitSetting {
	var wanted []gitSetting
	for _, s := range []gitSetting{
		{"sslCAInfo", target.CAFile}, {"sslCert", target.ClientCertFile}, {"sslKey", target.ClientKeyFile}, {"proxy", target.HTTPSProxy},
	} {
		if s.value != "" {
			wanted = append(wanted, s)
		}
	}
	wanted = append(wanted, gitSetting{"sslVerify", "true"}, gitSetting{"cookieFile", ""})

	var settings []gitSetting
	for _, w := range wanted {
		settings = append(settings, gitSetting{"http." + target.URL + "." + w.key, w.value})
	}
	for _, s := range existing {
		section, pattern, name := s.parts()
		i := slices.IndexFunc(wanted, func(w gitSetting) bool { return strings.EqualFold(w.key, name) })
		if section == "http" && i >= 0 && scopeOf(pattern, target.URL) == someRepositories && !slices.Contains(settings, gitSetting{s.key, wanted[i].value}) {
			settings = append(settings, gitSetting{s.key, wanted[i].value})
		}
	}
	return append(settings, gitHeaderSettings(target, existing)...)
}

// gitHeaderSettings clear the extra headers, such as the job's token that a CI
// checkout leaves, and put back those that are no credential.
func gitHeaderSettings(target client.Target, existing []gitSetting) []gitSetting {
	headers, hasCredential := []string{""}, false // The empty value clears the list.
	for _, s := range existing {
		switch section, pattern, name := s.parts(); {
		case section != "http" || name != "extraheader" || scopeOf(pattern, cmp.Or(target.Upstream, target.URL)) != everyRepository:
		case s.value == "":
			headers = headers[:1]
		case isCredential(s.value):
			hasCredential = true
		default:
			headers = append(headers, s.value)
		}
	}
	// git-lfs clears nothing, but reads only the key with the longest URL. So
	// the owners of the checkout's own repositories get a key each.
	patterns := []string{target.URL + "/"}
	for _, s := range existing {
		repository, isOwn := strings.CutPrefix(s.value, target.URL+"/")
		owner, _, _ := strings.Cut(repository, "/")
		if hasCredential && isOwn && strings.HasSuffix(s.key, "url") && !slices.Contains(patterns, target.URL+"/"+owner) {
			patterns = append(patterns, target.URL+"/"+owner)
		}
	}
	var settings []gitSetting
	for _, pattern := range patterns {
		for _, header := range headers {
			settings = append(settings, gitSetting{"http." + pattern + ".extraHeader", header})
		}
	}
	return settings
}

// isCredential reports whether a header says who the caller is. With Sudo, an administrator acts as another user.
func isCredential(header string) bool {
	name, _, _ := strings.Cut(header, ":")
	return slices.Contains([]string{"authorization", "sudo"}, strings.ToLower(strings.TrimSpace(name)))
}

// gitRivals finds what no setting of ours can beat.
func gitRivals(target client.Target, environment Environment, existing []gitSetting) []Finding {
	var findings []Finding
	found := func(cause, cure string) {
		f := stop(target, fmt.Sprintf("%s, so git would not act as target %s, or not at its verified address", cause, target.Name), cure)
		if !slices.Contains(findings, f) {
			findings = append(findings, f)
		}
	}
	for _, s := range existing {
		if cause, cure := rivalURL(target, s); cause != "" {
			found(cause, cure)
		}
	}
	if target.Upstream != "" {
		return findings // The proxy takes only its key, and nothing else here is meant for its address.
	}
	for _, s := range existing {
		if cause, cure := rivalHTTPSetting(target, s, existing); cause != "" {
			found(cause, cure)
		}
	}
	own, _ := url.Parse(target.URL)
	for _, path := range []string{environment["NETRC"], filepath.Join(environment["HOME"], ".netrc")} {
		if filepath.IsAbs(path) && netrcCovers(path, own.Hostname()) {
			found(path+" has a login for "+own.Hostname(), "remove that entry, or set proxy_addr on the target")
		}
	}
	if own.Scheme != "https" {
		return findings
	}
	// These variables beat every setting. To git, GIT_SSL_NO_VERIFY is on whatever its value.
	if _, set := environment["GIT_SSL_NO_VERIFY"]; set {
		found("GIT_SSL_NO_VERIFY is set", "unset GIT_SSL_NO_VERIFY; for a private CA, set ca_file on the target")
	}
	for _, v := range [][2]string{{"GIT_SSL_CAINFO", target.CAFile}, {"GIT_SSL_CERT", target.ClientCertFile}, {"GIT_SSL_KEY", target.ClientKeyFile}} {
		if name, ours := v[0], v[1]; ours != "" && environment[name] != "" && !fileIncludes(environment[name], ours) {
			found(name+" is set, and replaces the target's file", "unset "+name+", and name your file in git's settings instead")
		}
	}
	return findings
}

// rivalURL finds a password in a URL of the service, and a rule that leads its URLs elsewhere.
func rivalURL(target client.Target, s gitSetting) (cause, cure string) {
	const removeRule = "remove that rule: `git config --show-origin --get-regexp insteadof` shows where it is"
	service := cmp.Or(target.Upstream, target.URL)
	section, base, name := s.parts()
	switch {
	case section != "url":
		if slices.Contains([]string{"url", "pushurl", "lfsurl", "lfspushurl"}, name) && hasPassword(s.value, service) {
			return "git's setting " + s.key + " holds a password", "take the user name and the password out of that URL"
		}
	case name != "insteadof" && name != "pushinsteadof":
	case hasPassword(base, service):
		return "one of git's url.*.insteadOf rules puts a password into the URLs of " + service, removeRule
	case strings.HasPrefix(service+"/", s.value) || strings.HasPrefix(s.value, service+"/"):
		rewritten := base + (service + "/")[min(len(s.value), len(service)+1):]
		if scopeOf(rewritten, service) == noRepository && scopeOf(rewritten, target.URL) == noRepository {
			return "one of git's url.*.insteadOf rules leads the URLs of " + service + " elsewhere, such as to SSH", removeRule
		}
	}
	return "", ""
}

func hasPassword(address, service string) bool {
	u, err := url.Parse(address)
	if err != nil || u.User == nil {
		return false
	}
	_, has := u.User.Password()
	// Forgejo also takes a token in place of the user name.
	return (has || text.LooksLikeToken(u.User.Username())) && scopeOf(address, service) != noRepository
}

// rivalHTTPSetting finds the settings that stay in force in spite of gitHTTPSettings.
func rivalHTTPSetting(target client.Target, s gitSetting, existing []gitSetting) (cause, cure string) {
	section, pattern, name := s.parts()
	scope := scopeOf(pattern, target.URL)
	hasLFS := slices.ContainsFunc(existing, func(s gitSetting) bool { return strings.HasPrefix(s.key, "filter.lfs.") })
	// The user's settings are listed before the checkout's. They also apply to a new clone, whose owner is unknown.
	checkout := slices.IndexFunc(existing, func(s gitSetting) bool { return s.key == "core.repositoryformatversion" })
	inCheckout := checkout >= 0 && checkout < slices.Index(existing, s)
	switch {
	case section != "http" || scope == noRepository:
	case name == "extraheader" && isCredential(s.value) && (scope == someRepositories || hasLFS && pattern != "" && !inCheckout):
		return "git's setting http.*.extraHeader holds a credential for " + target.URL,
			"remove it: `git config --show-origin --name-only --get-regexp extraheader` shows where it is; or set proxy_addr on the target"
	case name == "sslverify" && hasLFS && pattern == "" && strings.HasPrefix(target.URL, "https:") &&
		slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(s.value)):
		return "git's setting http.sslVerify is off, which git-lfs applies to every server", "remove it; for a private CA, set ca_file on the target"
	}
	return "", ""
}

// netrcCovers reports whether a .netrc has an entry for a host, or one for all hosts.
func netrcCovers(path, host string) bool {
	content, _ := os.ReadFile(path)
	var words []string
	for line := range strings.Lines(string(content)) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			words = append(words, strings.Fields(line)...)
		}
	}
	for i := 0; i+1 < len(words); i++ {
		switch strings.ToLower(words[i]) {
		case "default":
			return true
		case "machine":
			if i++; strings.EqualFold(strings.Trim(words[i], `"`), host) {
				return true
			}
		case "login", "password", "account":
			i++ // Its value is no keyword, whatever it says.
		}
	}
	return false
}

// fileIncludes reports whether the first file has all of the second in it, as a bundle has a CA.
func fileIncludes(whole, part string) bool {
	wholeContent, _ := os.ReadFile(whole)
	partContent, err := os.ReadFile(part)
	return err == nil && bytes.Contains(wholeContent, bytes.TrimSpace(partContent))
}
