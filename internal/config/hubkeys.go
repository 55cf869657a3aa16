package config

import (
	"cmp"
	"fmt"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/internal/text"
)

// The `hub:` section is read from the file alone, never from variables.

type hubKeys struct {
	URL         value `yaml:"url"`
	Listen      value `yaml:"listen"`
	TLSCertFile value `yaml:"tls_cert_file"`
	TLSKeyFile  value `yaml:"tls_key_file"`
	Callers     value `yaml:"callers" form:"section"`
	Grants      value `yaml:"grants" form:"section"`

	Unknown map[string]yaml.Node `yaml:",inline"`
}

type callerKeys struct {
	Kind      value `yaml:"kind"`
	IssuerURL value `yaml:"issuer_url"`
	URL       value `yaml:"url"`
	CAFile    value `yaml:"ca_file"`
	TokenFile value `yaml:"token_file"`

	Unknown map[string]yaml.Node `yaml:",inline"`
}

type grantKeys struct {
	Name    value `yaml:"name"`
	Caller  value `yaml:"caller"`
	Match   value `yaml:"match" form:"pairs"`
	Targets value `yaml:"targets" form:"list"`

	Unknown map[string]yaml.Node `yaml:",inline"`
}

// HubKeys lists the keys of the hub's section, of a caller and of a grant.
func HubKeys() (hub, caller, grant []string) {
	return fileKeys[hubKeys](), fileKeys[callerKeys](), fileKeys[grantKeys]()
}

// In each of these, section names the mapping as a whole and its place.
type (
	hubSettings struct {
		hubKeys
		section value
		callers []namedCaller
		grants  []listedGrant
	}
	namedCaller struct {
		callerKeys
		section value
		name    string
	}
	listedGrant struct {
		grantKeys
		section value
	}
)

// readHub returns nil for a file without the section.
func (d *document) readHub(section value) (*hubSettings, error) {
	if section.node == nil {
		return nil, nil
	}
	s := &hubSettings{section: section}
	err := readKeys(d, section.node, "hub", " of hub", &s.hubKeys, &s.Unknown)
	if err == nil && s.Callers.node != nil {
		s.callers, err = d.readCallers(s.Callers.node)
	}
	if err == nil && s.Grants.node != nil {
		s.grants, err = d.readGrants(s.Grants.node)
	}
	if err != nil {
		return nil, err // Checking half a section would only add noise.
	}
	return s, nil
}

func (d *document) section(what string, node *yaml.Node) value {
	return value{where: fmt.Sprintf("%s (%s:%d)", what, d.name, node.Line)}
}

func (d *document) readCallers(section *yaml.Node) (callers []namedCaller, err error) {
	var nodes map[string]yaml.Node
	if err := load(d, section, "callers", &nodes); err != nil {
		return nil, err
	}
	for _, name := range inOrder(nodes) {
		node, what := nodes[name], "caller "+name
		if !isSafeName(name) {
			return nil, d.wrong(node.Line, text.Quoted(name)+" cannot be a caller's name", "use up to 64 letters, digits, '-', '_' and '.'")
		}
		caller := namedCaller{name: name, section: d.section(what, &node)}
		if err := readKeys(d, &node, what, " of "+what, &caller.callerKeys, &caller.Unknown); err != nil {
			return nil, err
		}
		callers = append(callers, caller)
	}
	return callers, nil
}

func (d *document) readGrants(section *yaml.Node) (grants []listedGrant, err error) {
	if section = cmp.Or(section.Alias, section); section.Kind != yaml.SequenceNode {
		return nil, d.wrong(section.Line, "grants must be a list", "start each grant with `- caller: NAME`")
	}
	for i, node := range section.Content {
		what := fmt.Sprint("grant ", i+1)
		grant := listedGrant{section: d.section(what, node)}
		if err := readKeys(d, node, what, " of "+what, &grant.grantKeys, &grant.Unknown); err != nil {
			return nil, err
		}
		grants = append(grants, grant)
	}
	return grants, nil
}
