package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Sources are the places that settings come from, strongest first.
type Sources struct {
	// DirFlag and FileFlag are --dir and --config.
	DirFlag, FileFlag string
	// Inherit reads the variables of this process. Otherwise Environ has them.
	Inherit bool
	Environ []string
	// Content, if set, stands for the file that FileFlag or the variable names.
	Content []byte
	// IssuerCA, in PEM, stands for issuer_ca_file.
	IssuerCA string
	// SecretsComeLater tells CheckOffline that variables which it cannot see may bring the secrets.
	SecretsComeLater bool
}

// Settings are read but not yet checked: enough for a command that only talks
// to a running broker.
type Settings struct {
	sources Sources
	// file is the absolute path of the settings file, and fileName is how the user wrote it.
	file, fileName string
	// secretsGiven means that a variable for a secret is there, even if it is empty.
	secretsGiven bool
	top          *topKeys
	names        []string
	targets      map[string]*targetKeys
	// takesAll means that the names are those that a hub grants.
	takesAll bool
}

// Read gathers the settings. It fails on unknown names and bad syntax, and then
// still returns all that it could make out.
func Read(sources Sources) (*Settings, error) {
	c := gather(sources)
	return c.Settings, c.first()
}

func gather(sources Sources) *checker {
	if sources.Inherit {
		sources.Environ = os.Environ()
	}
	c := &checker{Settings: &Settings{sources: sources, targets: map[string]*targetKeys{}}}
	variables := c.ownVariables()
	file := value{name: "--config"}.or(sources.FileFlag)
	if file.Text == "" {
		file = value{name: Prefix + "CONFIG"}.or(tidy(variables["CONFIG"]))
	}
	c.top = read[topKeys](c, value{c.readFile(file), wholeFile})
	var names []string
	for _, entry := range c.entries(c.top.Targets) {
		names = append(names, entry.Key)
	}
	c.setTargets(c.top.Targets, names)
	c.readVariables(variables)
	if sources.DirFlag != "" {
		c.top.Dir = value{name: "--dir"}.or(sources.DirFlag)
	}
	return c
}

// setTargets says which targets there are. It reads the keys of a new one from list, if that is a mapping.
func (c *checker) setTargets(list value, names []string) {
	if len(names) > MaxTargets {
		c.wrong(list, fmt.Sprint("has more targets than the limit of ", MaxTargets), "split them among several brokers")
		return
	}
	seen := map[string]string{}
	for _, name := range names {
		if !isSafeName(name) {
			c.wrong(list, "has the name "+text.Quoted(name)+", which is not safe as a file name",
				nameCure+"; set audience if the client has another name")
			return
		}
		if twin, isTaken := seen[text.VariablePart(name)]; isTaken {
			c.wrong(list, "has "+twin+" and "+name+", which would share their variables", "rename or remove one")
			return
		}
		seen[text.VariablePart(name)] = name
		if c.targets[name] == nil {
			c.targets[name] = read[targetKeys](c, value{list.Get(name), "target " + name})
		}
	}
	c.names = names
}

// None reports whether nothing says which account to use, or where a broker is.
func (s *Settings) None() bool { return s.OnlyLocateBroker() && s.file == "" && s.top.Dir.Text == "" }

// UserFile is the settings file in the user's configuration folder, or "" if there is none.
func UserFile() string {
	folder := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(folder) {
		folder = filepath.Join(os.Getenv("HOME"), ".config")
	}
	// A relative path would lead into a checkout, which could send the token to an issuer of its choosing.
	path := filepath.Join(folder, "tokenbroker", "tokenbroker.yaml")
	if _, err := os.Lstat(path); err != nil || !filepath.IsAbs(path) {
		return ""
	}
	return path
}

// OnlyLocateBroker reports whether the caller is content with any broker in Dir.
// A caller who names an account, or a settings file without dir, wants its own.
func (s *Settings) OnlyLocateBroker() bool {
	top := s.top
	account := cmp.Or(top.SubjectToken.Text, top.SubjectTokenFile.Text, top.SubjectTokenFrom.Text, top.IssuerURL.Text)
	return len(s.names) == 0 && account == "" && (s.file == "" || top.Dir.Exists())
}

// Dir is the broker's folder, as an absolute path.
func (s *Settings) Dir() (string, error) {
	if s.top.Dir.Text == "" {
		return client.DefaultDir()
	}
	c := checker{Settings: s}
	dir := c.path(s.top.Dir)
	return dir, c.first()
}

// asksHub reports whether the settings are those of a hub's caller.
func (s *Settings) asksHub() bool { return strings.EqualFold(s.top.IssuerKind.Text, string(HubKind)) }

// isHub reports whether the settings are a hub's own.
func (s *Settings) isHub() bool { return s.top.Hub.Exists() }
