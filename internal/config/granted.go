package config

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Granted is the settings of a hub's caller with the targets that have these names,
// if it lists none itself. They have the fingerprints that WithHubTargets would give them.
func (c *Config) Granted(names []string) *Config {
	if !c.FromHub || len(c.Targets) > 0 {
		return c
	}
	s := *c.settings
	s.targets, s.takesAll = map[string]*targetKeys{}, true
	check := checker{Settings: &s}
	check.setTargets(value{}, names) // If a name is bad, there are no targets.
	return check.check()
}

// WithHubTargets completes the targets with what the hub says of them. A key that is set
// here wins, and the hub's are checked as strictly as any other.
func (c *Config) WithHubTargets(reply hubwire.Targets) (*Config, error) {
	granted, names := map[string]hubwire.Target{}, []string{}
	for _, t := range reply.Targets {
		granted[t.Name], names = t, append(names, t.Name)
	}
	local, adopted := c.Granted(names), *c
	check := checker{Settings: local.settings, shared: c.Shared}
	adopted.Targets, adopted.FromHub, adopted.HubCaller = slices.Clone(local.Targets), false, text.Safe(reply.Caller)
	if len(local.Targets) == 0 {
		return nil, fault.New(fault.AccessDenied, "the hub lists no usable target for "+adopted.HubCaller,
			"look at the hub's grants")
	}
	for i, own := range local.Targets {
		if own.Credential.Kind != source.FromHub {
			continue
		}
		nameAtHub := own.Credential.Exchange.Audience
		if !slices.Contains(names, nameAtHub) {
			return nil, fault.New(fault.AccessDenied,
				fmt.Sprintf("the hub does not grant target %s to %s", nameAtHub, adopted.HubCaller),
				fmt.Sprintf("add it to that caller's grant at the hub, or use one of those that it has: %.500s",
					strings.Join(names, ", ")))
		}
		t := check.target(own.Name, granted[nameAtHub])
		t.LocalFingerprints = own.LocalFingerprints
		adopted.Targets[i] = t
	}
	if err := check.first(); err != nil {
		return nil, fmt.Errorf("with what the hub says of its targets, %w", err)
	}
	return &adopted, nil
}

// Matches reports whether a running broker's target is one of these settings.
func (c *Config) Matches(served client.Target, own target.Spec) bool {
	fingerprint := own.Describe(false).Fingerprint
	return served.Fingerprint == fingerprint ||
		!c.settings.secretsGiven && served.FingerprintWithoutSecrets == fingerprint
}
