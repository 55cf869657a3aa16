package tools

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// ChildEnvironment has the targets' variables and the way to the broker, but no
// settings and none of the long-lived secrets.
func ChildEnvironment(ctx context.Context, r Request, secrets []string) (Environment, error) {
	r.scrub(secrets)
	setUp, err := Build(ctx, r)
	if err != nil {
		return nil, err
	}
	environment := r.Inherited.with(setUp.Variables)
	return environment, setUp.plan.addGuard(environment)
}

// scrub also removes a secret under any other name, since a CI job tends to hold it twice.
func (r Request) scrub(secrets []string) {
	forms := text.Forms(secrets...)
	for _, name := range slices.Sorted(maps.Keys(r.Inherited)) {
		if strings.HasPrefix(name, config.Prefix) {
			delete(r.Inherited, name)
		} else if text.HoldsAny(r.Inherited[name], forms) {
			delete(r.Inherited, name)
			r.warn("the command does not get " + text.Quoted(name) + ", which holds a long-lived secret")
		}
	}
	r.Inherited[config.Prefix+"DIR"] = string(r.Dir)
}
