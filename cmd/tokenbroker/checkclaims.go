package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/check"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// callersClaims has those of --claim on top of those of --claims.
func (in *invocation) callersClaims() (jwt.Claims, error) {
	claims := jwt.Claims{}
	if in.claimsFile != "" {
		input, err := readInput(in.claimsFile)
		if err != nil {
			return nil, err
		}
		if claims = jwt.ParseClaims([]byte(text.Decode(input.Content))); claims == nil {
			return nil, fault.Usage(input.Name+": the claims are not a JSON object",
				"give --claims the decoded payload of a token, not the token itself")
		}
	}
	given := jwt.Claims{}
	for _, pair := range in.claims {
		name, value, found := strings.Cut(pair, "=")
		if !found || name == "" {
			return nil, fault.Usage("--claim takes a name and a value", "write it as --claim namespace=iac")
		}
		given[name] = append(given[name], value)
	}
	maps.Copy(claims, given)
	return claims, nil
}

// explainGrants prints the verdict of each grant, and fails as the hub would if none applies.
func (in *invocation) explainGrants(subjects []*check.Subject) error {
	hubs := slices.DeleteFunc(subjects, func(s *check.Subject) bool { return s.Hub() == nil })
	if len(hubs) != 1 {
		return fault.Usage(fmt.Sprintf("the input has the settings of %d hubs, and --caller needs one", len(hubs)),
			"give check that hub's settings file, its HelmRelease or its rendered manifests")
	}
	policy := hubs[0].Hub().Policy
	if _, isKnown := policy.Callers[in.caller]; !isKnown {
		return fault.Usage("the hub has no caller named "+text.Quoted(in.caller),
			"set --caller to one of: "+strings.Join(slices.Sorted(maps.Keys(policy.Callers)), ", "))
	}
	claims, err := in.callersClaims()
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, grant := range policy.Grants() {
		if grant.Caller == in.caller {
			fmt.Fprintln(&out, text.Safe(grant.Explain(claims)))
		}
	}
	var targets []string
	for _, decision := range policy.Granted(in.caller, claims) {
		targets = append(targets, decision.Target)
	}
	fmt.Fprintf(&out, "caller %s with these claims gets: %s\n", in.caller,
		cmp.Or(strings.Join(targets, ", "), "nothing"))
	if err := result(out.String()); err != nil || len(targets) > 0 {
		return err
	}
	return process.Exit{Status: fault.ExitCode(fault.AccessDenied)}
}
