package config

import (
	"cmp"
	"fmt"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// The `hub:` section is read from the file alone, never from variables.

type hubKeys struct {
	URL                 value `yaml:"url"`
	Listen              value `yaml:"listen"`
	TLSCertFile         value `yaml:"tls_cert_file"`
	TLSKeyFile          value `yaml:"tls_key_file"`
	ControllerNamespace value `yaml:"controller_namespace"`
	State               value `yaml:"state" form:"section"`
	Keeper              value `yaml:"keeper" form:"section"`
	Accounts            value `yaml:"accounts" form:"section"`
	Callers             value `yaml:"callers" form:"section"`
	Grants              value `yaml:"grants" form:"section"`
}

type stateKeys struct {
	Secret value `yaml:"secret"`
	Dir    value `yaml:"dir"`
}

type keeperKeys struct {
	Account     value `yaml:"account"`
	RotateEvery value `yaml:"rotate_every"`
}

type accountKeys struct {
	TokenFile value `yaml:"token_file"`
}

type callerKeys struct {
	Kind        value `yaml:"kind"`
	IssuerURL   value `yaml:"issuer_url"`
	OwnerClaims value `yaml:"owner_claims" form:"list"`
	URL         value `yaml:"url"`
	CAFile      value `yaml:"ca_file"`
	TokenFile   value `yaml:"token_file"`
}

type grantKeys struct {
	Name    value `yaml:"name"`
	Caller  value `yaml:"caller"`
	Match   value `yaml:"match" form:"pairs"`
	Account value `yaml:"account"`
	Targets value `yaml:"targets" form:"list"`
}

// HubKeys lists the keys of the hub's section, of a caller and of a grant.
func HubKeys() (hub, caller, grant []string) {
	return fileKeys[hubKeys](), fileKeys[callerKeys](), fileKeys[grantKeys]()
}

// In each of these, section names the mapping as a whole and its place.
type (
	hubSettings struct {
		hubKeys
		section  value
		state    stateKeys
		keeper   keeperKeys
		accounts []named[accountKeys]
		callers  []named[callerKeys]
		grants   []listedGrant
	}
	named[Keys keySet] struct {
		keys    Keys
		section value
		name    string
	}
	listedGrant struct {
		grants.Grant
		section value
		// mistake is the first thing that is wrong with how the grant is written.
		mistake error
	}
)

// readHub returns nil for a file without the section. It notes its mistakes in
// the document and reads on, so that one of them does not hide the grants.
func (d *document) readHub(section value) (*hubSettings, error) {
	if section.node == nil {
		return nil, nil
	}
	s := &hubSettings{section: section}
	if err := readKeys(d, section.node, "hub", " of hub", &s.hubKeys); err != nil {
		return nil, err
	}
	d.fail(readKeys(d, s.State.node, "state", " of state", &s.state))
	d.fail(readKeys(d, s.Keeper.node, "keeper", " of keeper", &s.keeper))
	s.accounts = readNamed[accountKeys](d, s.Accounts.node, "account")
	s.callers = readNamed[callerKeys](d, s.Callers.node, "caller")
	if s.Grants.node == nil {
		return s, nil
	}
	list := cmp.Or(s.Grants.node.Alias, s.Grants.node)
	if list.Kind != yaml.SequenceNode {
		return nil, d.wrong(list.Line, "grants must be a list", "start each grant with `- caller: NAME`")
	}
	for i, node := range list.Content {
		s.grants = append(s.grants, d.readGrant(fmt.Sprint("grant ", i+1), node))
		list.Content[i] = new(yaml.Node) // The grants' nodes are most of a large file's memory, so each is let go.
	}
	return s, d.spend(list, 0)
}

func (d *document) section(what string, node *yaml.Node) value {
	return value{where: fmt.Sprintf("%s (%s:%d)", what, d.name, node.Line)}
}

const nameCure = "use up to 64 letters, digits, '-', '_' and '.', starting with a letter or digit"

// readNamed reads a mapping from names to settings.
func readNamed[Keys keySet](d *document, section *yaml.Node, kind string) (all []named[Keys]) {
	entries, err := d.entries(section, kind+"s", 0)
	d.fail(err)
	for _, e := range entries {
		if !isSafeName(e.name) {
			d.fail(d.wrong(e.node.Line, text.Quoted(e.name)+" cannot be the name of any "+kind, nameCure))
			continue
		}
		what := kind + " " + e.name
		one := named[Keys]{name: e.name, section: d.section(what, e.node)}
		d.fail(readKeys(d, e.node, what, " of "+what, &one.keys))
		all = append(all, one)
	}
	return all
}

// readGrant keeps a grant's mistakes out of the document's, since they spoil that grant alone.
func (d *document) readGrant(what string, node *yaml.Node) listedGrant {
	ofDocument := d.problems
	d.problems = new(problems)
	defer func() { d.problems = ofDocument }()

	var keys grantKeys
	d.fail(readKeys(d, node, what, " of "+what, &keys))
	name := cmp.Or(keys.Name.text, what)
	if keys.Match.text != "" {
		d.fail(keys.Match.wrong("must be a mapping",
			"write it as `match: {claim: value}`, with a space after each colon"))
	}
	if len(name) > 100 || name != text.Safe(name) {
		d.fail(keys.Name.wrong("is not fit for the audit log", "use a short name on one line"))
	} else if name != what {
		what = name + ": " + what
	}
	// An empty account is a template's slip, and must not fall back on the target's own token.
	if keys.Account.where != "" && !isSafeName(keys.Account.text) {
		d.fail(keys.Account.wrong("is not the short name of an account", nameCure))
	}
	return listedGrant{
		Grant: grants.Grant{
			Name: name, Caller: keys.Caller.text, Match: keys.Match.pairs,
			Account: keys.Account.text, Targets: keys.Targets.list(),
		},
		section: d.section(what, node),
		mistake: cmp.Or(*d.problems...),
	}
}
