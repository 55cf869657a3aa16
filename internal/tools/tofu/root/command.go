package root

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
)

// A Command is one call of OpenTofu.
type Command struct {
	// Name is the subcommand. It is empty when the call only asks for help or the version.
	Name string
	// Folder is the root's, after -chdir.
	Folder string

	program     string
	environment variables.Environment
	// flags are in the order in which OpenTofu reads them, those of TF_CLI_ARGS first.
	flags []flag
	// savedPlan is the file that apply is given, if any.
	savedPlan string
}

type flag struct{ name, value string }

// valueFlags may have their value in the next word.
var valueFlags = strings.Fields(`var var-file config backend-config test-directory target target-file
	exclude exclude-file replace state state-out backup out lock-timeout parallelism deprecation`)

// ParseCommand reads a command line, which starts with the program.
func ParseCommand(words []string, environment variables.Environment) Command {
	c := Command{Folder: ".", program: words[0], environment: environment}
	for i, word := range words[1:] {
		if slices.Contains(strings.Fields("-h -help --help -v -version --version"), word) {
			c.Name = ""
			break
		}
		if folder, found := strings.CutPrefix(word, "-chdir="); found {
			c.Folder, _ = filepath.EvalSymlinks(folder) // OpenTofu changes into it, so .. starts from the real one.
		} else if c.Name == "" && !strings.HasPrefix(word, "-") {
			// OpenTofu reports bad quoting itself.
			added, _ := shellquote.Split(environment["TF_CLI_ARGS_"+word] + " " + environment["TF_CLI_ARGS"])
			c.Name = word
			c.parseFlags(append(added, words[i+2:]...))
		}
	}
	return c
}

func (c *Command) parseFlags(words []string) {
	for i := 0; i < len(words); i++ {
		name, value, joined := strings.Cut(strings.TrimLeft(words[i], "-"), "=")
		switch {
		case !strings.HasPrefix(words[i], "-"):
			if c.Name == "apply" {
				c.savedPlan = words[i]
			}
			continue
		case joined:
		case slices.Contains(valueFlags, name) && i+1 < len(words):
			i++
			value = words[i]
		default:
			value = "true"
		}
		c.flags = append(c.flags, flag{name, value})
	}
}

// value is what the last use of a flag gives it.
func (c Command) value(name string) (value string) {
	for _, f := range c.flags {
		if f.name == name {
			value = f.value
		}
	}
	return value
}

func (c Command) isNoneOf(names string) bool {
	return c.Name != "" && !slices.Contains(strings.Fields(names), c.Name)
}

// UsesState is true of any command that is not known to leave the state alone, a future one too.
func (c Command) UsesState() bool {
	return c.isNoneOf("version help get validate fmt login logout metadata")
}

// ConfiguresProviders is true of any command that is not known to call no service.
func (c Command) ConfiguresProviders() bool {
	return c.UsesState() &&
		c.isNoneOf("init show output providers graph state taint untaint workspace env force-unlock")
}

// path resolves a name as OpenTofu does, which works in the root's folder.
func (c Command) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(c.Folder, name)
}

func (c Command) dataFile(name string) string {
	return c.path(filepath.Join(cmp.Or(c.environment["TF_DATA_DIR"], ".terraform"), name))
}
