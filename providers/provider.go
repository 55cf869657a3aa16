// Package providers knows what each kind of target needs: the variables that its
// tools read, the headers that carry its credential, and how to ask the service
// who the caller is. Each provider is one file that registers itself.
package providers

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
)

// A Provider describes one kind of target.
type Provider struct {
	Name string
	// Variables returns the environment that points the service's tools at a target.
	Variables func(Access) map[string]string
	// Overrides are variables with which those tools would act as someone else.
	Overrides []string
	// Rivals, if set, finds what else on the machine those tools would take an
	// identity, an address or a CA from.
	Rivals func(Access, Call) []Conflict
	// CheckBlock, if set, finds what the variables would do wrong to a block of an OpenTofu root.
	CheckBlock func(Access, Call, Block) []Conflict
	// Programs are the service's own commands, which use no other provider's target.
	Programs []string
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

	// Key finds the proxy's key in a client's request. It is nil if the credential
	// does not travel in a header, so that the target cannot be proxied.
	Key func(*http.Request) string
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
	// is a *Refusal if the service does not know the caller.
	Identify func(context.Context, Probe) (Identity, error)
	// Rights, if set, asks what the service lets the caller do. The result is nil if it will not say.
	Rights func(context.Context, Probe) *Rights
	// NameHint is how to make the service know an account by its name, where it has only the ID.
	NameHint string
	// Advice is what doctor suggests for a provider without Identify.
	Advice string
}

// Access is how tools reach one target.
type Access struct {
	// Target is the target's name.
	Target string
	// URL is the service or its proxy, and nil for a target that only yields tokens.
	URL *url.URL
	// Proxied means that URL is the broker's proxy.
	Proxied bool
	// LoggedIn means that the broker has logged in, so that Token is not a JWT.
	LoggedIn bool

	// Token is the token, or the proxy's key.
	Token string
	// TokenFile is where a running broker keeps Token.
	TokenFile string
	// CAFile is empty when the system's roots will do.
	CAFile         string
	KubeconfigFile string
	// These are the target's settings of the same names. They are empty for a
	// proxied target, where the proxy applies them.
	TLSServerName, HTTPSProxy, ClientCertFile, ClientKeyFile string
	// Environment is what the tool would otherwise inherit.
	Environment map[string]string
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

// Get returns the provider with a name, or else the generic one.
func Get(name string) Provider { return registry[cmp.Or(registry[name].Name, "generic")] }

// ForTarget is the provider of a target that names none. The list never grows,
// because an existing target may have the name of a later provider.
func ForTarget(name string) Provider {
	if slices.Contains([]string{"kubernetes", "argocd", "forgejo", "vault"}, name) {
		return Get(name)
	}
	return Get("")
}

// HasContext reports whether a target at url belongs in a kubeconfig.
func (p Provider) HasContext(url string) bool { return p.Kubeconfig && url != "" }

// ServesGit reports whether git's credential helper answers for a target at url.
func (p Provider) ServesGit(url string) bool { return p.Git && url != "" }

// WhenShared is the provider whose variables a target gets when other targets
// have this provider too. Only the target that is named after it keeps them, so
// that a tool never lands on an instance that nobody chose. Clusters all keep
// them, since they share one kubeconfig.
func (p Provider) WhenShared(target string) Provider {
	if target == p.Name || p.Kubeconfig {
		return p
	}
	return Get("")
}

// MeantForKubectl reports whether a target with this audience seems to be a
// cluster, whether or not its settings give it a context.
func (p Provider) MeantForKubectl(audience string) bool {
	return p.Kubeconfig || p.Name == "generic" && Get(audience).Kubeconfig
}
