// Package git makes git and git-lfs act as a target's account, through the
// settings that they take from GIT_CONFIG_COUNT and its companions.
//
// With a proxy, git sends CONNECT to it, and the proxy answers as the forge. git's own
// matching of URLs then applies, so it does not matter how an address is spelled.
// With or without one, git gets a fixed Authorization header. That header beats a
// password in a URL or in .netrc, so neither has to be looked for.
package git

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"

	"github.com/kballard/go-shellquote"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
	"github.com/tokenbroker/tokenbroker/internal/tools/variables"
	"github.com/tokenbroker/tokenbroker/providers"
)

// A Request says what git is to be set up for.
type Request struct {
	// Targets may hold others besides forges.
	Targets []client.Target
	// Credentials has, by name, the key of a target with a Proxy, and otherwise its token.
	Credentials map[string]string
	// Plugin is how git calls tokenbroker.
	Plugin kubeconfig.Plugin
	// Inherited is the environment that git would get otherwise.
	Inherited variables.Environment
	Dir       files.Dir
}

type setting struct{ key, value string }

// A builder collects what git gets for all the forges of a Request.
type builder struct {
	Request
	existing  []existingSetting
	variables variables.Environment
	settings  []setting
	secrets   []string
	// rival is the first thing found that no setting of ours can beat.
	rival *fault.Error
}

// AddVariables adds git's to those that go on top of the inherited environment, and returns the secrets that they
// hold besides the credentials. An error names something that would make git act as someone else.
// The variables are whole even then, so a command that cannot run git may go on.
func AddVariables(to variables.Environment, r Request) (secrets []string, rival *fault.Error) {
	b := &builder{Request: r, existing: readSettings(r.Inherited), variables: to}
	for _, forge := range Forges(r.Targets) {
		b.addForge(forge)
	}
	b.export()
	return b.secrets, b.rival
}

// Forges returns one target for each service that git uses. Of several that the
// user has listed, it is the one named after its provider, or else the first. See Undecided.
func Forges(targets []client.Target) (forges []client.Target) {
	for _, t := range targets {
		i := slices.IndexFunc(forges, func(other client.Target) bool { return serviceOf(other) == serviceOf(t) })
		switch {
		case !providers.Get(t.Provider).ServesGit(t.URL):
		case i < 0:
			forges = append(forges, t)
		case !t.Unlisted && (t.Name == t.Provider || forges[i].Unlisted):
			forges[i] = t
		}
	}
	return forges
}

// Undecided returns an error if a hub grants several targets for a forge, and the user has
// chosen none. If one won by itself, the hub's next grant could change who pushes.
func Undecided(forge client.Target, targets []client.Target) error {
	for _, other := range targets {
		if forge.Unlisted && other.Name != forge.Name &&
			other.Provider == forge.Provider && serviceOf(other) == serviceOf(forge) {
			return fault.Usage("targets "+forge.Name+" and "+other.Name+" are both for "+serviceOf(forge),
				"choose one for git with --target, or list it under targets")
		}
	}
	return nil
}

func serviceOf(t client.Target) string { return cmp.Or(t.Upstream, t.URL) }

func (b *builder) set(key, value string) { b.settings = append(b.settings, setting{key, value}) }

func (b *builder) variable(name string) string { return cmp.Or(b.variables[name], b.Inherited[name]) }

func (b *builder) stop(cause, cure string) { b.rival = cmp.Or(b.rival, fault.Usage(cause, cure)) }

func (b *builder) addForge(t client.Target) {
	service, credential := serviceOf(t), b.Credentials[t.Name]
	if err := Undecided(t, b.Targets); err != nil {
		b.rival, credential = fault.From(err), "undecided" // If the command goes on, git is nobody.
	}
	var header string
	if credential != "" {
		basic := base64.StdEncoding.EncodeToString([]byte("tokenbroker:" + credential))
		header, b.secrets = "Authorization: Basic "+basic, append(b.secrets, basic)
	}
	route := []setting{
		{"sslCAInfo", t.CAFile}, {"sslCert", t.ClientCertFile}, {"sslKey", t.ClientKeyFile}, {"proxy", t.HTTPSProxy},
		{"followRedirects", "false"}, // git would take the header to whichever host a redirect names.
	}
	if t.Proxy != "" {
		route = b.routeThroughProxy(t, credential, header)
	}
	b.findRivals(t)
	b.setHelper(service, t)
	for _, scope := range b.scopes(service) {
		for _, s := range route {
			if s.value != "" {
				b.set("http."+scope+"."+s.key, s.value)
			}
		}
		b.set("http."+scope+".sslVerify", "true")
		b.set("http."+scope+".cookieFile", "")
		b.setHeaders(scope, scope, header)
	}
}

// setHelper has git ask tokenbroker, and nobody else, for a password at an address.
func (b *builder) setHelper(address string, t client.Target) {
	words := append([]string{b.Plugin.Command, "git-credential", "--target", t.Name}, b.Plugin.Flags...)
	b.set("credential."+address+".helper", "") // This clears the others, which git would hand the token to keep.
	b.set("credential."+address+".helper", "!"+shellquote.Join(words...))
}

// export numbers our settings after the inherited ones. It drops those that ours replace,
// so that a nested call, or a second eval, neither piles them up nor keeps an old token.
func (b *builder) export() {
	const keyVariable, valueVariable = "GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"
	count, err := strconv.ParseUint(cmp.Or(b.Inherited["GIT_CONFIG_COUNT"], "0"), 10, 16)
	if err != nil {
		b.stop("GIT_CONFIG_COUNT is not a number", "correct it or unset it")
	}
	var all []setting
	for i := range count {
		inherited := setting{b.Inherited[fmt.Sprint(keyVariable, i)], b.Inherited[fmt.Sprint(valueVariable, i)]}
		if !slices.ContainsFunc(b.settings, func(s setting) bool { return s.key == inherited.key }) {
			all = append(all, inherited)
		}
	}
	all = append(all, b.settings...)
	b.variables["GIT_CONFIG_COUNT"] = strconv.Itoa(len(all))
	for i, s := range all {
		b.variables[fmt.Sprint(keyVariable, i)], b.variables[fmt.Sprint(valueVariable, i)] = s.key, s.value
	}
}
