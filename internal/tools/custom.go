package tools

import (
	"fmt"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

// applyVariables adds a target's own `variables` to those of its provider. It returns
// the names that they drop, and a finding for each placeholder that has no value.
func applyVariables(variables Environment, target client.Target, token string) (dropped []string, lacking []Finding) {
	const leaveOut = ", or leave that variable out"
	placeholders := []struct{ name, value, cure string }{
		{"{token}", token, ""}, // It is empty only where the command can do without it.
		{"{token_file}", target.TokenFile, "only a running broker keeps that file: use `tokenbroker run`, or start `tokenbroker serve`"},
		{"{url}", target.URL, "set url on the target" + leaveOut},
		{"{ca_file}", target.CAFile, "set ca_file on the target, with no proxy_addr" + leaveOut},
	}
	for name, template := range templates(target) {
		if template == "none" {
			if _, provided := variables[name]; provided {
				dropped = append(dropped, name)
			}
			delete(variables, name)
			continue
		}
		var pairs []string
		complete := true
		for _, p := range placeholders {
			pairs = append(pairs, p.name, p.value)
			if p.value != "" || !strings.Contains(template, p.name) {
				continue
			}
			if complete = false; p.cure != "" {
				lacking = append(lacking, stop(target, fmt.Sprintf("the variable %s of target %s needs %s, which has no value", name, target.Name, p.name), p.cure))
			}
		}
		if complete {
			variables[name] = strings.NewReplacer(pairs...).Replace(template)
		}
	}
	return dropped, lacking
}

func templates(target client.Target) Environment { return Parse(strings.Split(target.Variables, "\n")) }
