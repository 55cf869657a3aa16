package config

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A checker converts values and keeps the first error, so that the settings
// can be read as a plain list.
type checker struct{ err error }

func (c *checker) fail(err error) { c.err = cmp.Or(c.err, err) }

// Check validates every setting and fills in the defaults. It reads CA files,
// and no token file: a missing token is a failure of its target alone.
func (s *Settings) Check() (*Config, error) {
	if len(s.names) == 0 {
		return nil, fault.Usage(strings.TrimSuffix("no targets are configured in "+s.file, " in "),
			"list them under targets in the file that --config names, or in "+targetsVariable)
	}
	c := &checker{}
	config := &Config{
		File:        s.file,
		IssuerCA:    c.certificates(s.top.IssuerCAFile),
		Install:     c.boolean(s.top.Install),
		SocketGID:   c.group(s.top.SocketGroup),
		MetricsAddr: c.address(s.top.MetricsAddr),
		LogLevel:    c.logLevel(s.top.LogLevel),
		LogFormat:   c.oneOf(s.top.LogFormat, "text", "json"),
	}
	shared := s.sharedByTargets(c)
	for _, name := range s.names {
		config.Targets = append(config.Targets, c.target(name, s.targets[name], shared))
	}
	c.distinctListeners(config)
	if c.err != nil {
		return nil, c.err
	}
	var err error
	config.Dir, err = s.Dir()
	return config, err
}

// sharedByTargets is the Target that each exchanging one starts from.
func (s *Settings) sharedByTargets(c *checker) Target {
	kind := exchange.Kind(cmp.Or(c.oneOf(s.top.IssuerKind, "kanidm", "generic"), "kanidm"))
	if kind == exchange.Kanidm {
		c.unset("is only for a generic issuer", "remove it, or set issuer_kind to generic",
			s.top.ClientID, s.top.ClientSecretFile, s.top.SubjectTokenType)
	}
	shared := Target{
		Credential:   c.credential("subject_token_file", s.top.SubjectTokenFile),
		ClientSecret: c.credential("client_secret_file", s.top.ClientSecretFile),
		Exchange: exchange.Config{
			Kind:             kind,
			IssuerURL:        c.issuerURL(s.top.IssuerURL, kind),
			ClientID:         c.word(s.top.ClientID),
			SubjectTokenType: c.tokenType(s.top.SubjectTokenType),
		},
	}
	if shared.ClientSecret.File != "" && shared.Exchange.ClientID == "" {
		c.fail(s.top.ClientSecretFile.wrong("is set without client_id", "set client_id"))
	}
	if s.top.SubjectToken.text != "" {
		shared.Credential = Credential{Setting: SubjectTokenVariable, Value: exchange.NewSecret(s.top.SubjectToken.text)}
	}
	return shared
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
	cure := "use one of: " + strings.Join(choices, ", ")
	if closest := text.Closest(choice, choices); closest != "" {
		cure = fmt.Sprintf("did you mean %q?", closest)
	}
	c.fail(v.wrong("cannot be "+text.Quoted(v.text), cure))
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
	if v.text == "" {
		return -1
	}
	id := v.text
	if group, err := user.LookupGroup(v.text); err == nil {
		id = group.Gid
	}
	gid, err := strconv.ParseUint(id, 10, 31)
	if err != nil {
		c.fail(v.wrong("names no group", "use a number, or the name of a group"))
	}
	return int(gid)
}

func (c *checker) path(v value) string {
	path, err := v.path()
	c.fail(err)
	return path
}

func (c *checker) credential(key string, file value) Credential {
	return Credential{Setting: key, File: c.path(file)}
}

// certificates returns only the certificates of a PEM file, since the result is
// shared with tools and the file may also hold a private key.
func (c *checker) certificates(v value) []byte {
	path := c.path(v)
	if path == "" {
		return nil
	}
	const cure = "give the path of a PEM file that holds the CA's certificate"
	content, err := files.ReadLimited(path, MaxFileSize)
	if err != nil {
		c.fail(v.wrong("cannot be read: "+err.Error(), cure))
		return nil
	}
	var certificates []byte
	for block, rest := pem.Decode([]byte(text.Decode(content))); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})...)
		}
	}
	if certificates == nil {
		c.fail(v.wrong("holds no certificate", cure))
	}
	return certificates
}
