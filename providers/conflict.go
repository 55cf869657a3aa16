package providers

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A Severity says what follows from a Conflict.
type Severity int

const (
	// Stop means that the tool does not start.
	Stop Severity = iota
	// Warn means that the tool starts after a warning.
	Warn
	// Note means that only doctor mentions it, because it may concern a tool that is not in use.
	Note
)

// A Conflict is a reason why a tool would not act as the target's account, at
// the target's address. It holds no secret.
type Conflict struct {
	Severity Severity
	// Message names the cause, and Hint the cure.
	Message, Hint string
}

// A Call is a command that is about to start.
type Call struct {
	// Environment is what it will get, with the targets' variables.
	Environment map[string]string
	// Blocks are those of the OpenTofu root in its folder.
	Blocks []Block
	// OnlyOpenTofu means that it is OpenTofu, on a root that starts no other program.
	OnlyOpenTofu bool
	// Context is the current context of the kubeconfig.
	Context string
}

// A BlockKind is one of the ways in which a root names a service.
type BlockKind string

// The kinds of Block.
const (
	ProviderBlock    BlockKind = "provider"
	BackendBlock     BlockKind = "backend"
	RemoteStateBlock BlockKind = "terraform_remote_state with backend"
)

// Computed is the value of an argument that only OpenTofu can work out.
const Computed = "\x00computed"

// A Block is a part of an OpenTofu root that says how to reach a service.
type Block struct {
	Kind BlockKind
	// Type is the provider's or the backend's own name, such as "helm".
	Type string
	// Place is the file and the line.
	Place string
	// Arguments are those that are not null. A nested one has a name like
	// "kubernetes.host", and a list is joined as PATH is.
	Arguments map[string]string
}

// String names the block in a message.
func (b Block) String() string { return fmt.Sprintf("%s %q at %s", b.Kind, b.Type, b.Place) }

func (b Block) isProvider(name string) bool { return b.Kind == ProviderBlock && b.Type == name }

// sets reports whether the block gives one of the arguments a value.
func (b Block) sets(names ...string) bool {
	for _, name := range names {
		if b.Arguments[name] != "" {
			return true
		}
	}
	return false
}

// Reaches reports whether an address, with or without its scheme, is at or below the target's URL.
func (a Access) Reaches(address string) bool {
	if !strings.Contains(address, "://") {
		address = a.URL.Scheme + "://" + address
	}
	u, err := url.Parse(address)
	return err == nil && u.Scheme == a.URL.Scheme && strings.EqualFold(u.Hostname(), a.URL.Hostname()) &&
		// A proxy that has not started yet has port 0.
		(port(u) == port(a.URL) || port(a.URL) == "0") && strings.HasPrefix(u.Path+"/", a.URL.Path+"/")
}

func port(u *url.URL) string {
	return cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
}

// namesAnother reports whether an argument's value is known, and is not the target's address.
func (a Access) namesAnother(address string) bool {
	return a.URL != nil && address != "" && !strings.Contains(address, Computed) && !a.Reaches(address)
}

func stop(message, hint string) []Conflict { return []Conflict{{Stop, message, hint}} }

// Overridden is the conflict with a variable that wins over the broker's.
func Overridden(variable, target string) Conflict {
	return Conflict{Stop, variable + " is set, and would override the identity or the address of target " + target, "unset " + variable}
}

// replaced stops at a variable that one of the target's settings stands in for.
func replaced(a Access, c Call, variable, setting string) []Conflict {
	if c.Environment[variable] == "" {
		return nil
	}
	conflict := Overridden(variable, a.Target)
	conflict.Hint += "; if it is needed, set " + setting + " on the target"
	return []Conflict{conflict}
}

// unverified stops at a variable that turns off the check of the server's certificate.
func unverified(a Access, c Call, variable string) []Conflict {
	if !isOn(c.Environment[variable]) {
		return nil
	}
	return stop(variable+" is set, so the token of target "+a.Target+" would go to a server that is not verified",
		"unset "+variable+"; for a private CA, set ca_file on the target")
}

// isOn takes whatever is not plainly off for on, since the tools differ in the spellings that they know.
func isOn(value string) bool {
	on, err := strconv.ParseBool(value)
	return value != "" && (on || err != nil)
}

// sentElsewhere stops a block that names another address and takes its credential from one of our variables.
func sentElsewhere(a Access, b Block, address, login string) []Conflict {
	return stop(fmt.Sprintf("%s sets %s to another server and has no login of its own, so that server would get the token of target %s", b, address, a.Target),
		fmt.Sprintf("remove %s to use the target, or give the block its own %s", address, login))
}

// skipsVerification warns of a block that uses our token and does not verify the server. The root has the last word.
func skipsVerification(a Access, b Block, argument string) []Conflict {
	if b.Arguments[argument] != "true" || a.URL == nil || a.URL.Scheme != "https" {
		return nil
	}
	return []Conflict{{Warn, fmt.Sprintf("%s sets %s, so the token of target %s goes to a server that is not verified", b, argument, a.Target),
		"remove " + argument + "; for a private CA, set ca_file on the target"}}
}

// needsProxy notes the settings of a direct target that its OpenTofu provider takes from no variable.
func needsProxy(a Access, settings map[string]bool) []Conflict {
	var conflicts []Conflict
	for _, name := range []string{"ca_file", "tls_server_name", "https_proxy", "client_cert_file", "a path in url"} {
		if settings[name] && !a.Proxied {
			conflicts = append(conflicts, Conflict{Note, "target " + a.Target + " has " + name + ", which no variable can give its OpenTofu provider",
				"set proxy_addr on the target: the proxy then reaches the service for every tool"})
		}
	}
	return conflicts
}

// homeFile is a path in the user's home folder, or empty if there is none.
func (c Call) homeFile(parts ...string) string {
	if c.Environment["HOME"] == "" {
		return ""
	}
	return filepath.Join(c.Environment["HOME"], filepath.Join(parts...))
}

// contentOf is empty for a file that cannot be read, which a tool cannot use either.
func contentOf(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := os.ReadFile(path)
	return string(content)
}
