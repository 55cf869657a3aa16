package config

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/yamltree"
)

// WithoutRemovedGrants is for a hub whose settings file has been edited and cannot
// be loaded. It returns these settings with only those grants that are still written
// in the file, so that a mistake elsewhere does not keep a removed grant alive.
// If the file has no list of grants at all, as when it is half written, they all stay.
func (c *Config) WithoutRemovedGrants() *Config {
	lenient := checker{Settings: &Settings{}} // Its problems are known already.
	written, hasList := lenient.grantsWrittenIn(c.File)
	if !hasList {
		return c
	}
	isWritten := map[string]bool{}
	for _, node := range written {
		isWritten[meaning(lenient.grant(value{Node: node}))] = true
	}
	narrowed, hub := *c, *c.Hub
	hub.Policy = hub.Policy.Only(func(grant grants.Grant) bool { return isWritten[meaning(grant)] })
	narrowed.Hub = &hub
	return &narrowed
}

// meaning leaves out the grant's name, which may be its place in the list.
func meaning(grant grants.Grant) string {
	return fmt.Sprintf("%q %q %q %q", grant.Caller, grant.Match, grant.Account, grant.Targets)
}

func (c *checker) grantsWrittenIn(file string) (written []yamltree.Node, hasList bool) {
	content, _ := files.ReadLimited(file, MaxFileSize)
	top := read[topKeys](c, value{Node: c.parse(content)})
	if list := read[hubKeys](c, top.Hub).Grants; list.Line > 0 && list.isList() {
		return list.Children, true
	}
	// The file is not YAML as a whole, so each item of the list is parsed alone.
	lines := strings.ReplaceAll(text.Decode(content), "\r", "") + "\n"
	const blank = ` *(?:#.*)?\n`
	list := regexp.MustCompile(`(?m)^ +grants:(?:` + blank + `)+( *)- `).FindStringSubmatch(lines)
	if list == nil {
		return nil, false
	}
	indent := list[1]
	items := regexp.MustCompile(`(?m)^` + indent + `- .*\n(?:` + indent + ` .*\n|` + blank + `)*`)
	for _, item := range items.FindAllString(lines, maxValues) {
		written = append(written, c.parse([]byte(item)).Children...)
	}
	return written, true
}
