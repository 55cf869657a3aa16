package tools

import (
	"context"
	"maps"
	"net/url"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"
)

// gitConfigWait bounds a git that hangs, on a dead network mount for instance.
const gitConfigWait = 5 * time.Second

// readGitConfig asks git for all the settings that it has in a folder, in the
// order in which it reads them. Without a working git there are none to fear.
func readGitConfig(folder string, environment Environment) []gitSetting {
	ctx, cancel := context.WithTimeout(context.Background(), gitConfigWait)
	defer cancel()
	git := exec.CommandContext(ctx, "git", "config", "--list", "--null")
	git.Dir, git.Env, git.WaitDelay = folder, append([]string{}, environment.List()...), time.Second
	listing, _ := git.Output()
	var settings []gitSetting
	for entry := range strings.SplitSeq(strings.TrimSuffix(string(listing), "\x00"), "\x00") {
		if key, value, hasValue := strings.Cut(entry, "\n"); hasValue {
			settings = append(settings, gitSetting{key, value})
		}
	}
	return settings
}

// parts splits a key such as http.https://example.com/.proxy. git lists the section and the name in lower case.
func (s gitSetting) parts() (section, subsection, name string) {
	section, rest, _ := strings.Cut(s.key, ".")
	dot := strings.LastIndex(rest, ".")
	return section, rest[:max(dot, 0)], rest[dot+1:]
}

// A gitScope says which of a service's repositories the URL in a setting's key covers.
type gitScope int

const (
	noRepository gitScope = iota
	everyRepository
	// someRepositories is narrower than our own settings, so git prefers it to them.
	someRepositories
)

// scopeOf follows git's matching of URLs, in which a host may have wildcards and no URL covers all.
func scopeOf(pattern, service string) gitScope {
	if pattern == "" {
		return everyRepository
	}
	p, patternErr := url.Parse(pattern)
	s, serviceErr := url.Parse(service)
	if patternErr != nil || serviceErr != nil {
		return noRepository
	}
	wanted, own := origin(p.Scheme, p.Host), origin(s.Scheme, s.Host)
	sameHost, _ := path.Match(wanted[1], own[1])
	switch folder := strings.TrimSuffix(p.Path, "/") + "/"; {
	case wanted[0] != own[0] || !sameHost && wanted[1] != own[1]:
		return noRepository
	case strings.HasPrefix(s.Path+"/", folder) && p.User == nil:
		return everyRepository
	case strings.HasPrefix(s.Path+"/", folder) || strings.HasPrefix(folder, s.Path+"/"):
		return someRepositories
	}
	return noRepository
}

// gitHeaderValues are the values of the extra headers among git's variables. One
// may be the proxy's key in base64, or the user's secret for a gateway.
func gitHeaderValues(variables Environment) []string {
	var values []string
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		index, isKey := strings.CutPrefix(name, "GIT_CONFIG_KEY_")
		_, value, _ := strings.Cut(variables["GIT_CONFIG_VALUE_"+index], ":")
		// Masking a short value, such as "true", would blot out innocent words all over a log.
		if value = strings.TrimSpace(value); isKey && strings.HasSuffix(variables[name], ".extraHeader") && len(value) >= 12 && !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	return values
}
