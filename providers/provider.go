// Package providers knows what each kind of target needs: the variables that its
// tools read, the headers that carry its credential, and how to ask the service
// who the caller is. Each provider is one file that registers itself.
package providers

import (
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
	// Kubeconfig gives each target a kubeconfig context, and its proxy TLS.
	Kubeconfig bool
	// Git has the git credential helper answer for the target.
	Git bool

	// Key finds the proxy's key in a client's request. It is nil if the credential
	// does not travel in a header, so that the target cannot be proxied.
	Key func(*http.Request) string
	// Authorize replaces the key with the credential.
	Authorize func(r *http.Request, credential string)
	// Failure, if set, words an error of the proxy as the service would.
	// A nil body leaves it to the proxy.
	Failure func(r *http.Request, status int, message string) (http.Header, []byte)

	// Identify, if set, asks the service who the token makes the caller. The error
	// is a *Refusal if the service does not know the caller.
	Identify func(context.Context, Probe) (Identity, error)
}

// Access is how tools reach one target.
type Access struct {
	// Target is the target's name.
	Target string
	// URL is the service or its proxy, and nil for a target that only yields tokens.
	URL *url.URL

	// Token is the token, or the proxy's key.
	Token string
	// CAFile is empty when the system's roots will do.
	CAFile         string
	KubeconfigFile string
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
