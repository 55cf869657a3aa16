// Package providers knows what each kind of target needs: the variables that its
// tools read, the headers that carry its credential, and how to ask the service
// who the caller is. Each provider is one file that registers itself.
package providers

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

// A Provider describes one kind of target. Variables, Overrides and Authorize are required.
type Provider struct {
	Name string
	// Variables returns the environment that points the service's tools at a target.
	Variables func(Access) map[string]string
	// Overrides reports whether a variable, which is neither empty nor one of
	// the target's own, would have those tools act as someone else or trust another server.
	Overrides func(a Access, name, value string) bool
	// Programs are the service's own commands, which use no other provider's target.
	Programs []string
	// Blocks are those of an OpenTofu root that read the variables.
	Blocks []Block
	// CheckBlock, if set, is given the arguments of such a block, and says why it cannot use the target.
	// In its words, {target} stands for the target's name.
	CheckBlock func(t client.Target, arguments map[string]string) (cause, cure string)
	// ReadsTokenOnce means that the service's tools never ask for a new token, so that they need the proxy.
	ReadsTokenOnce bool
	// SystemRootsOnly means that no variable of the service's OpenTofu provider names a CA.
	SystemRootsOnly bool
	// Kubeconfig gives each target a kubeconfig context. See HasContext.
	Kubeconfig bool
	// Git has the git credential helper answer for the target. See ServesGit.
	Git bool
	// NeedsTLS means that the service's clients send no credential over plain
	// HTTP, not even to a proxy on loopback.
	NeedsTLS bool
	// NeedsLogin means that the service takes a JWT only in a login, which gives a token
	// of its own. The broker can log in for the tools, and only then proxy the target.
	NeedsLogin bool
	// APIPath is the end of a URL that people paste, and that the tools add themselves.
	APIPath string

	// KeyHeader is a header in which the service's clients send their token, in place of Authorization.
	KeyHeader string
	// Authorize replaces the key with the credential.
	Authorize func(r *http.Request, credential string)
	// Challenge is the scheme in which the proxy asks for its key. The default is Bearer.
	Challenge string
	// Forbids means that the service answers a dead credential with 403, and not with 401.
	Forbids bool
	// Failure, if set, words an error of the proxy as the service would.
	// A nil body leaves it to the proxy.
	Failure func(r *http.Request, status int, message string) (http.Header, []byte)

	// Identify, if set, asks the service who the token makes the caller. The error
	// has the code access_denied if the service does not know the caller.
	Identify func(context.Context, Probe) (Identity, error)
	// Rights, if set, asks what the service lets the caller do, and words the answer as a check of doctor's.
	Rights func(context.Context, Probe) (result, message, hint string)
	// NameHint is how to make the service know an account by its name, where it has only the ID.
	NameHint string
	// Advice is what doctor suggests for a provider without Identify.
	Advice string
}

// Access is how tools reach one target. Its URL is the proxy's if Upstream is set.
type Access struct {
	client.Target
	// Token is the token, or the proxy's key.
	Token          string
	KubeconfigFile string
	// Environment is what the tool would otherwise inherit.
	Environment map[string]string
}

// NoToken fills a variable that a tool would otherwise replace with the person's own login.
const NoToken = "tokenbroker-gives-this-tool-no-token"

// isOn takes whatever is not plainly off for on, since the tools differ in the spellings that they know.
func isOn(value string) bool {
	on, err := strconv.ParseBool(value)
	return on || err != nil
}

// A Block says where one type of block in a root takes its address and its login from.
type Block struct {
	Type string
	// Address is the argument that beats AddressVariable.
	Address, AddressVariable string
	// Tunnels are arguments that lead to a server which the block does not name.
	Tunnels []string
	// Logins are the arguments that beat TokenVariable, and Passwords are those that it would beat.
	TokenVariable     string
	Logins, Passwords []string
	// JWTLogin is a nested block that takes our token whatever else is set, unless it has a jwt of its own.
	JWTLogin string
}

var registry = map[string]Provider{}

func register(p Provider) { registry[p.Name] = p }

// Lookup returns the provider with a name.
func Lookup(name string) (Provider, bool) {
	p, ok := registry[name]
	return p, ok
}

// Names lists the providers in alphabetical order.
func Names() []string { return slices.Sorted(maps.Keys(registry)) }

// Get returns the provider with a name, or else the generic one. A target that names none has that of its own name.
func Get(name string) Provider { return registry[cmp.Or(registry[name].Name, "generic")] }

// Key finds the proxy's key in a client's request.
func (p Provider) Key(r *http.Request) string {
	return cmp.Or(r.Header.Get(p.KeyHeader), authorizationKey(r))
}

// HasContext reports whether a target at url belongs in a kubeconfig.
func (p Provider) HasContext(url string) bool { return p.Kubeconfig && url != "" }

// ServesGit reports whether git's credential helper answers for a target at url.
func (p Provider) ServesGit(url string) bool { return p.Git && url != "" }
