package config

import (
	"net/url"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
)

// Host is the name or the address in the hub's URL.
func (h *Hub) Host() string {
	parsed, _ := url.Parse(h.URL) // It has been checked.
	return parsed.Hostname()
}

// Runner is the ServiceAccount that tofu-controller gives a runner pod by default.
const Runner = "tf-runner"

// GrantedPods maps each namespace that a grant names to ServiceAccounts there: Runner, and those that are granted.
// What a grant admits by a pattern cannot be listed, and is returned apart as namespace/account.
func (h *Hub) GrantedPods() (accounts map[string][]string, patterns []string) {
	accounts = map[string][]string{}
	for _, grant := range h.Policy.Grants() {
		if h.Policy.Callers[grant.Caller].Kind != grants.Kubernetes {
			continue
		}
		names := grant.Match[grants.ServiceAccount]
		if names == nil {
			names = []string{"*"}
		}
		for _, namespace := range grant.Match[grants.Namespace] {
			for _, name := range names {
				if strings.Contains(namespace+name, "*") {
					patterns, name = append(patterns, namespace+"/"+name), Runner
				}
				if !strings.Contains(namespace, "*") {
					accounts[namespace] = append(accounts[namespace], Runner, name)
				}
			}
		}
	}
	return accounts, patterns
}
