package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// problems collects what is wrong, so that one mistake does not hide the next.
type problems []error

const maxProblems = 100

func (p *problems) fail(err error) {
	isKnown := func(known error) bool { return known.Error() == err.Error() }
	if err != nil && len(*p) < maxProblems && !slices.ContainsFunc(*p, isKnown) {
		*p = append(*p, err)
	}
}

func (p *problems) first() error { return cmp.Or(*p...) }

// A checker converts values and collects the errors, so that the settings can be
// read as a plain list.
type checker struct {
	*Settings
	problems
	// offline means that the settings are for another machine, whose files and groups are not here.
	offline bool
	// withoutSecrets passes over the variables that hold secrets, and does not miss them.
	withoutSecrets bool
	// shared is the Credential that each exchanging target starts from.
	shared target.Credential
}

// Check validates every setting and fills in the defaults. It reads CA files,
// and no token file: a missing token is a failure of its target alone.
func (s *Settings) Check() (config *Config, err error) {
	c := checker{Settings: s}
	config = c.check()
	if c.problems != nil {
		return nil, c.first()
	}
	if config.Dir, err = s.Dir(); s.isHub() {
		return config, nil // A hub needs no folder.
	}
	return config, err
}

// WithoutSecrets is the settings of a later step of a CI job, which can use only the
// broker that an earlier step gave the secrets to. It is nil if there is more wrong
// with them, or if a secret's variable is there: an empty one was meant for some account.
func (s *Settings) WithoutSecrets() *Config {
	c := checker{Settings: s, withoutSecrets: true}
	if config := c.check(); c.problems == nil && !s.secretsGiven {
		return config
	}
	return nil
}

// WithoutTargets is what can be made of wrong settings: a broker without targets, which tells its callers why.
func (s *Settings) WithoutTargets() (config *Config, err error) {
	c := checker{Settings: s}
	config = c.check()
	config.Targets, config.FromHub, config.Install, config.SocketGID, config.MetricsAddr = nil, false, true, -1, ""
	if config.Dir, err = s.Dir(); err != nil {
		config.Dir, err = client.DefaultDir()
	}
	return config, err
}

// CheckOffline lists every problem of settings that are meant for another machine,
// with what could be made of them. It reads no file that they name.
func CheckOffline(sources Sources) (*Config, []error) {
	c := gather(sources)
	if c.problems != nil && c.names == nil && !c.top.IssuerURL.isSet() {
		return &Config{}, c.problems // The file could not be read at all, so more would be noise.
	}
	c.offline, c.withoutSecrets = true, sources.SecretsComeLater
	config := c.check()
	config.Dir = c.path(c.top.Dir)
	if c.isHub() {
		return config, append(c.problems, config.Hub.BadGrants...)
	}
	return config, c.problems
}

func (c *checker) check() *Config {
	if len(c.names) == 0 && !c.asksHub() {
		c.fail(fault.Usage(strings.TrimSuffix("no targets are configured in "+c.file, " in "),
			"list them under targets in the file that --config names, or in TOKENBROKER_TARGETS"))
	}
	c.shared = c.sharedCredential()
	config := &Config{
		File:        c.file,
		Install:     c.boolean(c.top.Install),
		SocketGID:   c.group(c.top.SocketGroup),
		MetricsAddr: c.address(c.top.MetricsAddr),
		LogLevel:    c.logLevel(c.top.LogLevel),
		LogFormat:   c.oneOf(c.top.LogFormat, "text", "json"),
		Shared:      c.shared,
		FromHub:     c.asksHub(),
		settings:    c.Settings,
	}
	for _, name := range c.names {
		t := c.target(name, hubwire.Target{})
		t.LocalFingerprints.WithSecrets = t.Fingerprint()
		config.Targets = append(config.Targets, t)
	}
	if c.isHub() {
		// A hub adopts no targets, so it need not keep the parsed file, which may take many megabytes.
		config.Hub, config.settings = c.hub(config.Targets), &Settings{secretsGiven: c.secretsGiven}
	}
	if c.secretsGiven && !c.withoutSecrets && !c.offline {
		laterStep := checker{Settings: c.Settings, withoutSecrets: true}
		for i, bare := range laterStep.check().Targets {
			// A caller with a token file of its own means that account, and not the variable's.
			t, file := &config.Targets[i], bare.Credential.Secret.File
			if file == "" || file == t.Credential.Secret.File {
				t.LocalFingerprints.WithoutSecrets = bare.LocalFingerprints.WithSecrets
			}
		}
	}
	return config
}
