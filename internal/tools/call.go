package tools

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/tools/root"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A call is what can be told of the command that is about to start. A command
// that is not known, such as a script, may run any tool on the root in its folder.
type call struct {
	// owner names the provider whose own program it is, such as kubectl.
	owner string
	// tofu is its command line, if it is OpenTofu.
	tofu         tofuCommand
	isOpenTofu   bool
	blocks       []providers.Block
	onlyOpenTofu bool
	mayRunGit    bool
}

func readCall(command []string, folder string, environment Environment) call {
	c := call{tofu: parseTofu(nil, folder, environment), mayRunGit: true}
	program := ""
	if len(command) > 0 {
		program = filepath.Base(command[0])
	}
	for _, name := range providers.Names() {
		if slices.Contains(providers.Get(name).Programs, program) {
			c.owner = name
			return c
		}
	}
	if c.isOpenTofu = slices.Contains(files.WrapperNames, program); c.isOpenTofu {
		if c.tofu = parseTofu(command[1:], folder, environment); !c.tofu.usesState() && !c.tofu.fetchesModules() {
			c.onlyOpenTofu, c.mayRunGit = true, false
			return c
		}
	}
	found := root.Read(c.tofu.options(environment))
	c.blocks, c.onlyOpenTofu = found.Blocks, c.isOpenTofu && found.HasFiles && !found.StartsPrograms
	c.mayRunGit = !c.onlyOpenTofu || found.HasRemoteModules && c.tofu.fetchesModules()
	return c
}

// mayUse reports whether the command could be, or start, one of a provider's tools.
func (c call) mayUse(provider providers.Provider) bool {
	return c.owner == "" || c.owner == provider.Name
}

// A tofuCommand is a command line of OpenTofu.
type tofuCommand struct {
	// name is the subcommand. It is empty when the call only asks for help or the version.
	name string
	// folder is the root's, after -chdir.
	folder string
	// flags follow the subcommand, those from TF_CLI_ARGS first.
	flags []string
}

func parseTofu(args []string, folder string, environment Environment) tofuCommand {
	command := tofuCommand{folder: cmp.Or(folder, ".")}
	for i, arg := range args {
		if other, found := strings.CutPrefix(arg, "-chdir="); found && filepath.IsAbs(other) {
			command.folder = other
		} else if found {
			command.folder = filepath.Join(command.folder, other)
		} else if !strings.HasPrefix(arg, "-") {
			added, _ := shellquote.Split(environment["TF_CLI_ARGS_"+arg] + " " + environment["TF_CLI_ARGS"]) // OpenTofu reports bad quoting.
			command.name, command.flags = arg, append(added, args[i+1:]...)
			break
		}
	}
	if slices.ContainsFunc(args, func(arg string) bool {
		return slices.Contains([]string{"-h", "-help", "--help", "-v", "-version", "--version"}, arg)
	}) {
		command.name = ""
	}
	return command
}

// values returns what each use of a flag gives it. A flag that takes no value is "true".
func (c tofuCommand) values(flag string, takesValue bool) []string {
	var values []string
	for i, arg := range c.flags {
		switch name, value, joined := strings.Cut(arg, "="); {
		case name != "-"+flag && name != "--"+flag:
		case joined:
			values = append(values, value)
		case !takesValue:
			values = append(values, "true")
		case i+1 < len(c.flags):
			values = append(values, c.flags[i+1])
		}
	}
	return values
}

func (c tofuCommand) has(flag string) bool { return slices.Contains(c.values(flag, false), "true") }

func (c tofuCommand) options(environment Environment) root.Options {
	options := root.Options{Folder: c.folder, DataFolder: environment["TF_DATA_DIR"]}
	if c.name == "" { // A script may run init, with the flags of the variable.
		c = parseTofu([]string{"init"}, c.folder, environment)
	}
	if c.name == "init" {
		options.BackendConfig = c.values("backend-config", true)
		options.NoBackend = slices.Contains(c.values("backend", false), "false")
		options.Reconfigure, options.Migrate = c.has("reconfigure"), c.has("migrate-state") || c.has("force-copy")
	}
	return options
}

// usesState is true of any command that is not known to leave the state alone, a future one too.
func (c tofuCommand) usesState() bool {
	return !slices.Contains([]string{"", "version", "help", "get", "validate", "fmt", "login", "logout", "metadata"}, c.name)
}

func (c tofuCommand) configuresProviders() bool {
	return c.usesState() && !slices.Contains([]string{
		"init", "show", "output", "providers", "graph", "state", "taint", "untaint", "workspace", "env", "force-unlock",
	}, c.name)
}

func (c tofuCommand) fetchesModules() bool { return c.name == "init" || c.name == "get" }

// digest is the same when a shim hands the call back, whatever flags it adds.
func (c tofuCommand) digest() string {
	folder, _ := filepath.Abs(c.folder)
	sum := sha256.Sum256([]byte(c.name + "\x00" + folder))
	return hex.EncodeToString(sum[:8])
}
