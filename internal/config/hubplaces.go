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
// Namespaces that end in * cannot be listed, and are returned apart.
func (h *Hub) GrantedPods() (accounts map[string][]string, patterns []string) {
	accounts = map[string][]string{}
	for _, grant := range h.Policy.Grants() {
		if h.Policy.Callers[grant.Caller].Kind != grants.Kubernetes {
			continue
		}
		for _, namespace := range grant.Match[grants.Namespace] {
			if strings.HasSuffix(namespace, "*") {
				patterns = append(patterns, namespace)
			} else {
				accounts[namespace] = append(append(accounts[namespace], Runner), grant.Match[grants.ServiceAccount]...)
			}
		}
	}
	return accounts, patterns
}
