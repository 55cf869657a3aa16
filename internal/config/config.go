// Package config reads the settings from a YAML file and the environment, and
// checks them. Its errors name the setting, where it was set, and the cure.
package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"log/slog"
	"slices"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/providers"
)

// Limits, far above real use.
const (
	MaxFileSize = 1 << 20
	MaxTargets  = 1000
)

// Keys are the top-level settings, apart from targets.
var Keys = []string{
	"issuer_url", "issuer_kind", "issuer_ca_file", "subject_token_file",
	"client_id", "client_secret_file", "subject_token_type",
	"dir", "install", "socket_group", "metrics_addr", "log_level", "log_format",
}

// TargetKeys are the settings of a target.
var TargetKeys = []string{
	"provider", "url", "ca_file", "audience", "scopes", "token", "require_claims",
	"resource", "requested_token_type", "subject_token_file", "static_token_file",
	"proxy_addr", "allow_http",
}

// Config is the checked settings, with defaults filled in.
type Config struct {
	// File is the absolute path of the settings file, or empty.
	File     string
	IssuerCA []byte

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
}

// A Target is one service and the way to a credential for it.
type Target struct {
	Name     string
	Provider providers.Provider `json:"-"`
	// URL has no trailing slash, and may be empty.
	URL       string
	CA        []byte
	ProxyAddr string

	// Credential is the subject token or, if Static, the credential itself.
	Credential Credential
	Static     bool
	// Exchange lacks its Transport, and is zero if Static.
	Exchange     exchange.Config
	ClientSecret Credential
}

// A Credential says where a secret is kept.
type Credential struct {
	// Setting names it in messages.
	Setting string
	// File is empty when Value came from the environment.
	File  string
	Value exchange.Secret
}

// Names lists the targets in order.
func (c *Config) Names() []string {
	names := make([]string, len(c.Targets))
	for i, target := range c.Targets {
		names[i] = target.Name
	}
	return names
}

// Target finds a target by name.
func (c *Config) Target(name string) (Target, error) {
	i := slices.IndexFunc(c.Targets, func(t Target) bool { return t.Name == name })
	if i < 0 {
		return Target{}, fault.UnknownTarget(name, c.Names())
	}
	return c.Targets[i], nil
}

// Select returns the named targets, or all of them if names is empty.
func (c *Config) Select(names []string) ([]Target, error) {
	return Choose(c.Targets, names, func(t Target) string { return t.Name })
}

// Choose is Select for either form of a target.
func Choose[T Target | client.Target](all []T, names []string, nameOf func(T) string) ([]T, error) {
	known := make([]string, len(all))
	for i, target := range all {
		known[i] = nameOf(target)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fault.UnknownTarget(name, known)
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(t T) bool {
		return len(names) > 0 && !slices.Contains(names, nameOf(t))
	}), nil
}

// Describe is the target as tools see it when they connect directly.
func (t Target) Describe() client.Target {
	return client.Target{Name: t.Name, Provider: t.Provider.Name, URL: t.URL, Fingerprint: t.Fingerprint()}
}

// Fingerprint changes with any setting that decides whose token this is or
// where it goes.
func (t Target) Fingerprint() string {
	digest := sha256.New()
	_ = json.NewEncoder(digest).Encode(t)
	digest.Write([]byte(t.Provider.Name + "\n" + t.Credential.Value.Reveal()))
	return hex.EncodeToString(digest.Sum(nil)[:12])
}
