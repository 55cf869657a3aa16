// Package config reads the settings from a YAML file and the environment, and
// checks them. Its errors name the setting, where it was set, and the cure.
package config

import (
	"log/slog"
	"maps"
	"slices"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// Limits, far above real use.
const (
	MaxFileSize = 1 << 20
	MaxTargets  = 1000
)

// Config is the checked settings, with defaults filled in.
type Config struct {
	// File is the absolute path of the settings file, or empty.
	File string
	// Issuer is how to reach the issuer.
	Issuer transport.Route

	Dir     string
	Install bool
	// SocketGID is -1 unless socket_group is set.
	SocketGID   int
	MetricsAddr string
	// LogLevel is nil unless set.
	LogLevel slog.Leveler
	// LogFormat is "text", "json", or empty to suit the output.
	LogFormat string

	Targets []Target
	// Hub is nil without that section.
	Hub *Hub
	// Shared has the issuer and the secrets that a target uses unless it has its own.
	Shared Target
	// FromHub means that the targets are incomplete, or not even listed, until Adopt.
	FromHub bool
	// HubCaller is who the hub took the caller for.
	HubCaller string

	settings       *Settings
	withoutSecrets bool
}

// HubKind is the issuer_kind of a tokenbroker hub.
const HubKind exchange.Kind = "hub"

// A Target is one service and the way to a credential for it.
type Target struct {
	Name     string
	Provider providers.Provider
	// URL has no trailing slash, and may be empty.
	URL       string
	Route     transport.Route
	ProxyAddr string
	// Variables maps the name of a variable to its template, or to "none".
	Variables map[string]string
	Namespace string
	// VaultMount is empty unless it is set.
	VaultRole, VaultMount string

	// Credential is the subject token or, if Static, the credential itself.
	Credential Credential
	Static     bool
	// Exchange lacks its Transport, and is zero if Static.
	Exchange     exchange.Config
	ClientSecret Credential

	// Relay is the URL of the hub's proxy, for a target whose credential never leaves the hub.
	Relay      string
	relayRoute transport.Route
	// unlisted means that the target is here only because a hub grants it.
	unlisted bool
	// ownFingerprint, if set, is that of the settings before a hub completed them.
	ownFingerprint func() string
	// fingerprintWithoutSecrets is nil unless a secret came from a variable.
	fingerprintWithoutSecrets func() string
}

// A Credential says where a secret is kept.
type Credential struct {
	// Setting names it in messages.
	Setting string
	// File is empty when Value came from the environment.
	File  string
	Value exchange.Secret
	// FromActions means that the CI job's own token is asked for instead.
	FromActions bool
}

// IsSet reports whether there is anywhere to get the secret from.
func (c Credential) IsSet() bool { return c.File != "" || c.Value.Reveal() != "" || c.FromActions }

// Names lists the targets in order.
func (c *Config) Names() []string { return namesOf(c.Targets, func(t Target) string { return t.Name }) }

// Select returns the named targets, or all of them if names is empty.
func (c *Config) Select(names []string) ([]Target, error) {
	return Choose(c.Targets, names, func(t Target) string { return t.Name })
}

// Choose is Select for either form of a target.
func Choose[T Target | client.Target](all []T, names []string, nameOf func(T) string) ([]T, error) {
	known := namesOf(all, nameOf)
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fault.UnknownTarget(name, known)
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(t T) bool {
		return len(names) > 0 && !slices.Contains(names, nameOf(t))
	}), nil
}

func namesOf[T Target | client.Target](all []T, nameOf func(T) string) (names []string) {
	for _, target := range all {
		names = append(names, nameOf(target))
	}
	return names
}

// Describe is the target as tools see it, but for the files and the proxy's address, which its host adds.
func (t Target) Describe() client.Target {
	described := client.Target{Name: t.Name, Provider: t.Provider.Name, Fingerprint: t.ofThisJob(t.Fingerprint()), Namespace: t.Namespace, VaultRole: t.VaultRole}
	if t.fingerprintWithoutSecrets != nil {
		described.FingerprintWithoutSecrets = t.ofThisJob(t.fingerprintWithoutSecrets())
	}
	for _, name := range slices.Sorted(maps.Keys(t.Variables)) {
		described.Variables += name + "=" + t.Variables[name] + "\n"
	}
	if t.ProxyAddr != "" {
		described.Upstream = t.URL
		return described
	}
	described.URL, described.TLSServerName, described.HTTPSProxy = t.URL, t.Route.ServerName, t.Route.Proxy
	described.ClientCertFile, described.ClientKeyFile = t.Route.ClientCertFile, t.Route.ClientKeyFile
	return described
}

// HandsOutSecret reports whether callers get the long-lived secret itself.
func (t Target) HandsOutSecret() bool { return t.Static && t.ProxyAddr == "" && t.VaultRole == "" }
