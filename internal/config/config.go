// Package config reads the settings from a YAML file and the environment, and
// checks them. Its errors name the setting, where it was set, and the cure.
package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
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
	Provider providers.Provider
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

// Describe is the target as tools see it when they connect directly.
func (t Target) Describe() client.Target {
	return client.Target{Name: t.Name, Provider: t.Provider.Name, URL: t.URL, Fingerprint: t.Fingerprint()}
}

// HandsOutSecret reports whether callers get the long-lived secret itself.
func (t Target) HandsOutSecret() bool { return t.Static && t.ProxyAddr == "" }

// firstFormat is what the first release hashed. It is spelled out so that no
// change of a Go struct can make a command pass over an older sidecar.
const firstFormat = `{"Name":%s,"URL":%s,"CA":%s,"ProxyAddr":%s,"Credential":{"Setting":%s,"File":%s,"Value":"[redacted]"},"Static":%t,` +
	`"Exchange":{"IssuerURL":%s,"Kind":%s,"Audience":%s,"Scopes":%s,"Token":%s,"RequireClaims":%s,"ClientID":%s,` +
	`"SubjectTokenType":%s,"RequestedTokenType":%s,"Resource":%s,"Transport":null},` +
	`"ClientSecret":{"Setting":%s,"File":%s,"Value":"[redacted]"}}` + "\n%s\n%s"

// Fingerprint changes with any setting that decides whose token this is or where it goes.
func (t Target) Fingerprint() string {
	digest, e := sha256.New(), t.Exchange
	fmt.Fprintf(digest, firstFormat, asJSON(t.Name), asJSON(t.URL), asJSON(t.CA), asJSON(t.ProxyAddr), asJSON(t.Credential.Setting), asJSON(t.Credential.File), t.Static,
		asJSON(e.IssuerURL), asJSON(e.Kind), asJSON(e.Audience), asJSON(e.Scopes), asJSON(e.Token), asJSON(e.RequireClaims), asJSON(e.ClientID),
		asJSON(e.SubjectTokenType), asJSON(e.RequestedTokenType), asJSON(e.Resource),
		asJSON(t.ClientSecret.Setting), asJSON(t.ClientSecret.File), t.Provider.Name, t.Credential.Value.Reveal())
	return hex.EncodeToString(digest.Sum(nil)[:12])
}

func asJSON[T ~string | []byte | []string | map[string][]string](value T) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}
