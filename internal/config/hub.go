package config

import (
	"fmt"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// MaxPairs bounds the tokens that a hub keeps: one for each target as each account.
const MaxPairs = 2000

// Hub is the checked `hub:` section.
type Hub struct {
	// URL has no path. It is also the audience that a caller's token must have.
	URL    string
	Listen string
	// CertFile and KeyFile are both empty if the hub makes its own certificate.
	CertFile, KeyFile string
	// ControllerNamespace is where tofu-controller runs.
	ControllerNamespace string
	State               HubState
	Keeper              Keeper
	// Accounts has the token's file of each account whose API token the operator supplies.
	Accounts map[string]string
	Callers  []Caller
	Policy   *grants.Policy
	// BadGrants says why some grants are not in Policy. They admit nobody, and the others serve on.
	BadGrants []error
}

// HubState is where the hub keeps its own secrets. At most one field is set.
type HubState struct{ Secret, Dir string }

// A Keeper is the service account that mints the other accounts' API tokens.
type Keeper struct {
	// Account is empty if the hub has no keeper.
	Account     string
	RotateEvery time.Duration
}

// A Caller is a platform whose tokens the hub accepts.
type Caller struct {
	Name string
	Kind grants.Kind
	// IssuerURL is for kind oidc.
	IssuerURL string
	// URL and TokenFile are for kind kubernetes. Each is empty for that of the hub's own pod.
	URL, TokenFile string
	CAFile         string
}

// The `hub:` section is read from the file alone, never from variables.
type (
	hubKeys struct {
		URL                 value `yaml:"url"`
		Listen              value `yaml:"listen"`
		TLSCertFile         value `yaml:"tls_cert_file"`
		TLSKeyFile          value `yaml:"tls_key_file"`
		ControllerNamespace value `yaml:"controller_namespace"`
		State               value `yaml:"state" form:"nested"`
		Keeper              value `yaml:"keeper" form:"nested"`
		Accounts            value `yaml:"accounts" form:"nested"`
		Callers             value `yaml:"callers" form:"nested"`
		Grants              value `yaml:"grants" form:"nested"`
	}
	stateKeys struct {
		Secret value `yaml:"secret"`
		Dir    value `yaml:"dir"`
	}
	keeperKeys struct {
		Account     value `yaml:"account"`
		RotateEvery value `yaml:"rotate_every"`
	}
	accountKeys struct {
		TokenFile value `yaml:"token_file"`
	}
	callerKeys struct {
		Kind        value `yaml:"kind"`
		IssuerURL   value `yaml:"issuer_url"`
		OwnerClaims value `yaml:"owner_claims" form:"list"`
		URL         value `yaml:"url"`
		CAFile      value `yaml:"ca_file"`
		TokenFile   value `yaml:"token_file"`
	}
)

// hub checks the section against the targets, which are checked already.
func (c *checker) hub(targets []target.Spec) *Hub {
	if c.asksHub() {
		c.wrong(c.top.Hub, "cannot stand beside issuer_kind: hub",
			"that is for a caller's broker; the hub's own issuer is Kanidm, or a generic one")
	}
	s := read[hubKeys](c, c.top.Hub)
	state := read[stateKeys](c, s.State)
	h := &Hub{
		URL:                 c.origin(s.URL, "https"),
		Listen:              c.address(s.Listen.or(":8443")),
		CertFile:            c.path(s.TLSCertFile),
		KeyFile:             c.path(s.TLSKeyFile),
		ControllerNamespace: c.name(s.ControllerNamespace.or("flux-system")),
		State:               HubState{Secret: c.name(state.Secret), Dir: c.path(state.Dir)},
		Keeper:              c.keeper(s.Keeper),
		Accounts:            map[string]string{},
		Policy:              &grants.Policy{Callers: map[string]grants.Caller{}, IsStatic: map[string]bool{}},
	}
	c.require("set it to the hub's address as callers write it, such as https://tokenbroker.tokenbroker.svc", s.URL)
	if strings.HasPrefix(h.Host()+".", "kubernetes.default.") {
		c.wrong(s.URL, "is the API server's audience, which every pod's default token has", "use the hub's own address")
	}
	if h.CertFile+h.KeyFile != "" {
		c.require("name the hub's certificate and its key, or remove both", s.TLSCertFile, s.TLSKeyFile)
	}
	for _, account := range c.named(s.Accounts, "account") {
		file := read[accountKeys](c, account).TokenFile
		c.require("name its API token's file, or leave the account to the keeper", file)
		h.Accounts[account.Key] = c.path(file)
	}
	for _, caller := range c.named(s.Callers, "caller") {
		c.addCaller(h, caller)
	}
	needsState := h.CertFile == "" || s.Keeper.Exists()
	for _, t := range targets {
		keys := c.targets[t.Name]
		switch t.Credential.Kind {
		case target.Signed:
			needsState = true
			if keys.Audience.Text == h.URL {
				c.wrong(keys.Signed, "has hub.url as its audience, so its tokens could pass for a caller's",
					"set audience to the one that the service has generated")
			}
		case target.Static:
			c.forbid("cannot work, since a caller needs the JWT to log in, and a static token never leaves the hub",
				"remove static_token_file, so that the hub exchanges for the JWT", keys.VaultRole)
			c.require("a static token never leaves the hub: set url to the service that the hub passes calls on to",
				keys.URL)
		}
	}
	const stateCure = "write `state: {secret: tokenbroker-state}`, or outside Kubernetes `state: {dir: PATH}`"
	if state.Secret.isSet() && state.Dir.isSet() {
		c.wrong(s.State, "has both secret and dir", stateCure)
	} else if h.State == (HubState{}) && needsState {
		c.wrong(s.State, "is not set, and a keeper, a signed target and a hub without tls_cert_file each need it",
			stateCure)
	}
	c.addGrants(h, s.Grants, targets)
	if len(h.Policy.Pairs()) > MaxPairs {
		c.wrong(s.Grants, fmt.Sprintf("name more than the limit of %d pairs of a target and an account", MaxPairs),
			"split them among several hubs")
	}
	return h
}

// named lists a mapping from names to the settings of one kind of thing.
func (c *checker) named(mapping value, kind string) (all []value) {
	for _, entry := range c.entries(mapping) {
		if isSafeName(entry.Key) {
			all = append(all, value{entry, kind + " " + entry.Key})
		} else {
			c.wrongAt(entry.Line, text.Quoted(entry.Key)+" cannot be the name of any "+kind, nameCure)
		}
	}
	return all
}

func (c *checker) keeper(section value) Keeper {
	if !section.Exists() {
		return Keeper{}
	}
	if c.shared.Exchange.Kind != exchange.Kanidm || !c.top.IssuerURL.isSet() {
		c.wrong(section, "needs Kanidm as the issuer",
			"set issuer_url to Kanidm's, or supply the tokens under accounts")
	}
	keys := read[keeperKeys](c, section)
	// The keeper's token lasts 30 days, and at least half of that is left for an outage.
	every, _ := time.ParseDuration(keys.RotateEvery.or("24h").Text)
	if every < 5*time.Second || every > 15*24*time.Hour {
		c.wrong(keys.RotateEvery, "must be a duration from 5s to 360h", "remove it to get 24h")
	}
	return Keeper{Account: c.name(keys.Account.or("tokenbroker")), RotateEvery: every}
}

func (c *checker) addCaller(h *Hub, section value) {
	keys := read[callerKeys](c, section)
	caller := Caller{
		Name:      section.Key,
		Kind:      grants.Kind(c.oneOf(keys.Kind, "kubernetes", "oidc")),
		IssuerURL: c.issuerURL(keys.IssuerURL, exchange.Generic).String(),
		URL:       c.url(keys.URL, "https").String(),
		TokenFile: c.path(keys.TokenFile),
		CAFile:    c.caFile(keys.CAFile),
	}
	c.require("set it to kubernetes or oidc", keys.Kind)
	switch caller.Kind {
	case grants.Kubernetes:
		c.forbid("is only for kind oidc", "remove it; url names the API server", keys.IssuerURL, keys.OwnerClaims)
		if caller.URL != "" {
			// The pod's own token must never go to another cluster by default.
			c.require("name the hub's token for that API server, or remove url to use the hub's own cluster",
				keys.TokenFile)
		}
	case grants.OIDC:
		c.forbid("is only for kind kubernetes", "remove it; issuer_url names the issuer", keys.URL, keys.TokenFile)
		c.require("set it to the iss of the caller's tokens, such as https://git.example.com/api/actions",
			keys.IssuerURL)
	}
	for _, earlier := range h.Callers {
		if earlier.IssuerURL == caller.IssuerURL && earlier.URL == caller.URL {
			c.wrong(section, "accepts the same tokens as caller "+earlier.Name,
				"keep one, and tell its tokens apart with grants")
			break
		}
	}
	h.Callers = append(h.Callers, caller)
	h.Policy.Callers[caller.Name] = grants.Caller{
		Kind: caller.Kind, IssuerURL: caller.IssuerURL, OwnerClaims: keys.OwnerClaims.list(),
	}
}
