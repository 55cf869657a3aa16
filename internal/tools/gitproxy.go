package tools

import (
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

// stockGitUsers are the names that guides and CI systems put in a forge's URLs.
var stockGitUsers = []string{"git", "oauth2", "token", "x-access-token"}

// gitProxySettings lead git from a service's addresses to its proxy. key is empty
// if it could not be had. existing is the user's own git settings.
func gitProxySettings(target client.Target, key string, existing []gitSetting) []gitSetting {
	service, err := url.Parse(target.Upstream + "/")
	if err != nil {
		return nil
	}
	settings := []gitSetting{{"http." + target.URL + ".proxy", ""}}
	if key != "" {
		// git takes up a renamed repository's new address only if its first request is redirected, not challenged.
		basic := base64.StdEncoding.EncodeToString([]byte("tokenbroker:" + key))
		settings = append(settings, gitSetting{"http." + target.URL + "/.extraHeader", "Authorization: Basic " + basic})
	}
	for _, spelling := range spellingsOf(service, existing) {
		settings = append(settings, gitSetting{"url." + target.URL + "/.insteadOf", spelling})
	}
	for _, setting := range existing {
		settings = append(settings, continueRewrite(setting, service, target.URL)...)
	}
	// An address that no rule caught would get a prompt, or a person's stored password.
	message := "tokenbroker: this address goes past the proxy of target " + target.Name +
		": write it as " + service.String() + "OWNER/NAME, with no user name, and not through an insteadOf for the whole address"
	helper := "credential." + target.Upstream + ".helper"
	return append(settings, gitSetting{helper, ""}, gitSetting{helper, "!echo " + shellQuote(message) + " >&2; echo quit=1; :"})
}

// spellingsOf lists the ways in which a URL of the service may begin. git's rules
// match letter by letter, so the remotes and submodules at hand are added as they are written.
func spellingsOf(service *url.URL, existing []gitSetting) []string {
	hosts := []string{service.Host, strings.ToLower(service.Host)}
	if usual := map[string]string{"https": ":443", "http": ":80"}[service.Scheme]; service.Port() == "" {
		hosts = append(hosts, service.Host+usual)
	} else {
		hosts = append(hosts, strings.TrimSuffix(service.Host, usual))
	}
	for _, user := range stockGitUsers {
		hosts = append(hosts, user+"@"+service.Host)
	}
	var spellings []string
	for _, host := range hosts {
		spellings = append(spellings, service.Scheme+"://"+host+service.EscapedPath())
	}
	for _, setting := range existing {
		// A password must not be copied into a variable.
		if rest, within := pathWithin(setting.value, service); within && strings.HasSuffix(setting.key, "url") && strings.HasSuffix(setting.value, rest) &&
			!hasPassword(setting.value, service.String()) {
			spellings = append(spellings, strings.TrimSuffix(setting.value, rest))
		}
	}
	slices.Sort(spellings)
	return slices.Compact(spellings)
}

// pathWithin returns what follows the service's own address in another.
func pathWithin(address string, service *url.URL) (string, bool) {
	u, err := url.Parse(address)
	if err != nil || origin(u.Scheme, u.Host) != origin(service.Scheme, service.Host) {
		return "", false
	}
	return strings.CutPrefix(u.EscapedPath(), service.EscapedPath())
}

// continueRewrite turns a rule of the user's that leads to the service into rules
// that lead to the proxy, because git applies only one rule to a URL.
func continueRewrite(rule gitSetting, service *url.URL, proxyURL string) []gitSetting {
	section, base, kind := rule.parts()
	if section != "url" {
		return nil
	}
	if missing, shorter := strings.CutPrefix(service.String(), base); shorter && missing != "" {
		return []gitSetting{{"url." + proxyURL + "/." + kind, rule.value + missing}}
	}
	rest, within := pathWithin(base, service)
	if !within {
		return nil
	}
	// The longest rule wins, and of equals the user's. So there is one for each character that can come next.
	var rules []gitSetting
	for _, next := range strings.Split("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./", "") {
		rules = append(rules, gitSetting{"url." + proxyURL + "/" + rest + next + "." + kind, rule.value + next})
	}
	return rules
}
