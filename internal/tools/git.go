package tools

import (
	"bufio"
	"cmp"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/providers"
)

type gitSetting struct{ key, value string }

// gitVariables adds to the settings that git takes from GIT_CONFIG_COUNT, after
// those already there. tokens has an entry for each target, or is nil.
func gitVariables(targets []client.Target, tokens []string, plugin Plugin, inherited Environment, existing []gitSetting) (Environment, error) {
	var wanted []gitSetting
	served := map[string]bool{}
	for _, target := range gitTargets(targets) {
		if service := cmp.Or(target.Upstream, target.URL); !served[service] {
			served[service] = true
			wanted = append(wanted, gitSettings(target, plugin, existing)...)
			if target.Upstream != "" {
				key := ""
				if tokens != nil {
					key = tokens[slices.IndexFunc(targets, func(t client.Target) bool { return t.Name == target.Name })]
				}
				wanted = append(wanted, gitProxySettings(target, key, existing)...)
			}
		}
	}
	if len(wanted) == 0 {
		return nil, nil
	}
	count, err := strconv.ParseUint(cmp.Or(inherited["GIT_CONFIG_COUNT"], "0"), 10, 16)
	if err != nil {
		return nil, fault.Usage("GIT_CONFIG_COUNT is not a number", "correct it or unset it")
	}
	present := make([]gitSetting, count)
	for i := range present {
		present[i] = gitSetting{inherited["GIT_CONFIG_KEY_"+strconv.Itoa(i)], inherited["GIT_CONFIG_VALUE_"+strconv.Itoa(i)]}
	}
	// A nested call, or a second eval, finds its own settings last.
	start := len(present)
	if start >= len(wanted) && slices.Equal(present[start-len(wanted):], wanted) {
		start -= len(wanted)
	}
	variables := Environment{"GIT_CONFIG_COUNT": strconv.Itoa(start + len(wanted))}
	for i, setting := range wanted {
		variables["GIT_CONFIG_KEY_"+strconv.Itoa(start+i)] = setting.key
		variables["GIT_CONFIG_VALUE_"+strconv.Itoa(start+i)] = setting.value
	}
	return variables, nil
}

// gitTargets puts the one named after its provider first, to win a shared host.
func gitTargets(targets []client.Target) []client.Target {
	var first, rest []client.Target
	for _, target := range targets {
		switch {
		case !providers.Get(target.Provider).ServesGit(target.URL):
		case target.Name == target.Provider:
			first = append(first, target)
		default:
			rest = append(rest, target)
		}
	}
	return append(first, rest...)
}

func gitSettings(target client.Target, plugin Plugin, existing []gitSetting) []gitSetting {
	words := append([]string{plugin.Command, "git-credential", "--target", target.Name}, plugin.Flags...)
	for i := range words {
		words[i] = shellQuote(words[i])
	}
	helper := "credential." + target.URL + ".helper"
	// The empty value clears other helpers for this URL alone. git would hand
	// them the token to keep.
	settings := []gitSetting{{helper, ""}, {helper, "!" + strings.Join(words, " ")}}
	return append(settings, gitHTTPSettings(target, existing)...)
}

// GitTarget reads a request in git's credential format, and finds the target
// with that very scheme, host and port.
func GitTarget(request io.Reader, targets []client.Target) (client.Target, bool, error) {
	const maxRequest = 64 << 10
	fields := map[string]string{}
	lines := bufio.NewScanner(io.LimitReader(request, maxRequest))
	for lines.Scan() && lines.Text() != "" {
		key, value, _ := strings.Cut(lines.Text(), "=")
		// A second host can only have been smuggled in, through a crafted URL.
		if _, twice := fields[key]; twice && (key == "host" || key == "protocol") {
			return client.Target{}, false, fault.Usage("git's request has two values for "+key, "check the URL of the remote or submodule")
		}
		fields[key] = value
	}
	if lines.Err() != nil {
		return client.Target{}, false, fault.Usage("cannot read git's request: "+lines.Err().Error(), "this command is for git to call")
	}
	for _, target := range gitTargets(targets) {
		if u, err := url.Parse(target.URL); err == nil && origin(u.Scheme, u.Host) == origin(fields["protocol"], fields["host"]) {
			return target, true, nil
		}
	}
	return client.Target{}, false, nil
}

func origin(scheme, host string) [2]string {
	// Only ASCII is folded: the Kelvin sign must not become a k.
	host = strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			r += 'a' - 'A'
		}
		return r
	}, host)
	if port, known := map[string]string{"https": ":443", "http": ":80"}[scheme]; known {
		host = strings.TrimSuffix(host, port)
	}
	return [2]string{scheme, host}
}
