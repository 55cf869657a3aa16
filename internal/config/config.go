// Package config reads the settings from a YAML file and the environment, and
// checks them. Its errors name the setting, where it was set, and the cure.
package config

import (
	"log/slog"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/target"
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

	Dir     string
	Install bool
	// SocketGID is -1 unless socket_group is set.
	SocketGID   int
	MetricsAddr string
	// LogLevel is nil unless set.
	LogLevel slog.Leveler
	// LogFormat is "text", "json", or empty to suit the output.
	LogFormat string

	Targets []target.Spec
	// Hub is nil without that section.
	Hub *Hub
	// Shared has the issuer and the secrets that a target uses unless it has its own.
	Shared target.Credential
	// FromHub means that the targets are incomplete, or not even listed, until WithHubTargets.
	FromHub bool
	// HubCaller is who the hub took the caller for.
	HubCaller string

	settings *Settings
}

// HubKind is the issuer_kind of a tokenbroker hub.
const HubKind exchange.Kind = "hub"

// Names lists the targets in order.
func (c *Config) Names() []string { return target.IDs(c.Targets) }

// Secrets lists where the long-lived secrets of all targets are kept.
func (c *Config) Secrets() []target.Secret {
	secrets := c.Shared.Secrets()
	for _, t := range c.Targets {
		secrets = append(secrets, t.Credential.Secrets()...)
	}
	return secrets
}
