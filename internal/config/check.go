package config

import (
	"log/slog"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A checker converts values and collects the errors, so that the settings can be
// read as a plain list.
type checker struct {
	problems
	// offline means that the settings are for another machine, whose files and groups are not here.
	offline bool
	// withoutSecrets passes over the variables that hold secrets, and does not miss them.
	withoutSecrets bool
	// isHub means that a grant may name an account, so that a target need not have a secret.
	isHub bool
	// asksHub means that the settings are those of a hub's caller.
	asksHub bool
}

// Check validates every setting and fills in the defaults. It reads CA files,
// and no token file: a missing token is a failure of its target alone.
func (s *Settings) Check() (*Config, error) {
	c := &checker{}
	config := s.check(c)
	if len(c.problems) > 0 {
		return nil, c.problems[0]
	}
	var err error
	if config.Dir, err = s.Dir(); config.Hub != nil {
		return config, nil // A hub needs no folder.
	}
	return config, err
}

// WithoutSecrets is the settings of a later step of a CI job, which can use only the
// broker that an earlier step gave the secrets to. It is nil if there is more wrong
// with them, or if a secret's variable is there: an empty one was meant for some account.
func (s *Settings) WithoutSecrets() *Config {
	c := &checker{withoutSecrets: true}
	if config := s.check(c); len(c.problems) == 0 && !s.secretsGiven {
		return config
	}
	return nil
}

// WithoutTargets is what can be made of wrong settings: a broker without targets, which tells its callers why.
func (s *Settings) WithoutTargets() (config *Config, err error) {
	config = s.check(&checker{})
	config.Targets, config.FromHub, config.Install, config.SocketGID, config.MetricsAddr = nil, false, true, -1, ""
	if config.Dir, err = s.Dir(); err != nil {
		config.Dir, err = client.DefaultDir()
	}
	return config, err
}

// CheckOffline lists every problem of settings that are meant for another machine,
// with what could be made of them. It reads no file that they name.
func CheckOffline(sources Sources) (*Config, []error) {
	s, _ := Read(sources)
	c := &checker{problems: s.problems, offline: true, withoutSecrets: sources.SecretsComeLater}
	if len(c.problems) > 0 && len(s.names) == 0 && s.top.IssuerURL.text == "" {
		return &Config{}, c.problems // The file could not be read at all, so more would be noise.
	}
	config := s.check(c)
	config.Dir = c.path(s.top.Dir)
	if config.Hub != nil {
		c.problems = append(c.problems, config.Hub.BadGrants...)
	}
	return config, c.problems
}

func (s *Settings) check(c *checker) *Config {
	config := &Config{File: s.file, FromHub: strings.EqualFold(s.top.IssuerKind.text, string(HubKind))}
	config.settings, config.withoutSecrets = s, c.withoutSecrets
	if len(s.names) == 0 && !config.FromHub {
		c.fail(fault.Usage(strings.TrimSuffix("no targets are configured in "+s.file, " in "),
			"list them under targets in the file that --config names, or in "+targetsVariable))
	}
	config.Install = c.boolean(s.top.Install)
	config.SocketGID = c.group(s.top.SocketGroup)
	config.MetricsAddr = c.address(s.top.MetricsAddr)
	config.LogLevel = c.logLevel(s.top.LogLevel)
	config.LogFormat = c.oneOf(s.top.LogFormat, "text", "json")
	c.isHub, c.asksHub = s.hub != nil, config.FromHub
	config.Shared = c.shared(s)
	if config.FromHub {
		c.requireIssuer("the hub", config.Shared)
	}
	for _, name := range s.names {
		t := c.target(name, s.targets[name], config.Shared, nil)
		t.Unlisted = s.takesAll
		t.LocalFingerprints.WithSecrets = t.Fingerprint()
		config.Targets = append(config.Targets, t)
	}
	c.distinctListeners(config)
	if config.Hub = c.hub(s.hub, config); config.Hub != nil {
		// A hub adopts no targets, so it need not keep the parsed file, which may take many megabytes.
		config.settings = &Settings{secretsGiven: s.secretsGiven}
	}
	if s.secretsGiven && !c.withoutSecrets && !c.offline {
		for i, bare := range s.check(&checker{withoutSecrets: true}).Targets {
			// A caller with a token file of its own means that account, and not the variable's.
			if t, file := &config.Targets[i], bare.Credential.Secret.File; file == "" || file == t.Credential.Secret.File {
				t.LocalFingerprints.WithoutSecrets = bare.LocalFingerprints.WithSecrets
			}
		}
	}
	return config
}

func (c *checker) unset(problem, cure string, values ...value) {
	for _, v := range values {
		if v.text != "" || v.pairs != nil {
			c.fail(v.wrong(problem, cure))
		}
	}
}

// word is for names that go into requests and messages.
func (c *checker) word(v value) string {
	if v.text != "" && (!text.IsToken(v.text) || len(v.text) > 1024) {
		c.fail(v.wrong("must be one word of printable ASCII", "remove spaces and typographic quotes"))
	}
	return v.text
}

func (c *checker) oneOf(v value, choices ...string) string {
	choice := strings.ToLower(v.text)
	if choice == "" || slices.Contains(choices, choice) {
		return choice
	}
	c.fail(v.wrong("cannot be "+text.Quoted(v.text), text.Suggest(choice, choices, "use one of")))
	return ""
}

func (c *checker) boolean(v value) bool {
	switch strings.ToLower(v.text) {
	case "true", "yes", "on", "1":
		return true
	case "false", "no", "off", "0", "":
		return false
	}
	c.fail(v.wrong("cannot be "+text.Quoted(v.text), "use true or false"))
	return false
}

func (c *checker) logLevel(v value) slog.Leveler {
	if v.text == "" {
		return nil
	}
	if strings.EqualFold(v.text, "warning") {
		return slog.LevelWarn
	}
	var level slog.Level
	_ = level.UnmarshalText([]byte(c.oneOf(v, "debug", "info", "warn", "error")))
	return level
}

// tokenType takes a URI, or the last part of one from RFC 8693, section 3.
func (c *checker) tokenType(v value) string {
	if v.text == "" || strings.Contains(v.text, ":") {
		return c.word(v)
	}
	return "urn:ietf:params:oauth:token-type:" + c.oneOf(v, "access_token", "id_token", "jwt", "refresh_token", "saml1", "saml2")
}

func (c *checker) group(v value) int {
	if v.text == "" || c.offline {
		return -1
	}
	id := v.text
	if group, err := user.LookupGroup(v.text); err == nil {
		id = group.Gid
	}
	gid, err := strconv.ParseUint(id, 10, 31)
	if err != nil {
		c.fail(v.wrong("names no group", "use a number, or the name of a group"))
		return -1
	}
	return int(gid)
}

func (c *checker) path(v value) string {
	path, err := v.path()
	c.fail(err)
	return path
}

// secret prefers the variable that holds a secret to the file.
func (c *checker) secret(key string, file, variable value) target.Secret {
	if variable.text != "" && (!c.withoutSecrets || c.offline) {
		return target.Secret{Setting: variable.where, Value: exchange.NewSecret(variable.text)}
	}
	return target.Secret{Setting: key, File: c.path(file)}
}
