package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/check"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A claimsQuery asks what a hub's grants would give to one caller's claims.
type claimsQuery struct {
	caller, file string
	pairs        []string
}

func addClaimsFlags(cmd *cobra.Command) *claimsQuery {
	q := &claimsQuery{}
	cmd.Flags().StringVar(&q.caller, "caller", "",
		"say what the hub would grant to the caller of this `name`, given its claims")
	cmd.Flags().StringArrayVar(&q.pairs, "claim", nil, "a claim of that caller, as `name=value`; repeat it for more")
	cmd.Flags().StringVar(&q.file, "claims", "", "a `file` with the JSON payload of that caller's token")
	return q
}

func (q *claimsQuery) isAsked() bool { return q.caller != "" || q.file != "" || len(q.pairs) > 0 }

func (q *claimsQuery) claims() (jwt.Claims, error) {
	claims := jwt.Claims{}
	if q.file != "" {
		input, err := readInput(q.file)
		if err != nil {
			return nil, err
		}
		if claims, err = jwt.ParseClaims([]byte(text.Decode(input.Content))); err != nil {
			return nil, fault.Usage(input.Name+": "+err.Error(),
				"give --claims the decoded payload of a token, not the token itself")
		}
	}
	given := jwt.Claims{}
	for _, pair := range q.pairs {
		name, value, found := strings.Cut(pair, "=")
		if !found || name == "" {
			return nil, fault.Usage("--claim takes a name and a value", "write it as --claim namespace=iac")
		}
		given[name] = append(given[name], value)
	}
	maps.Copy(claims, given)
	return claims, nil
}

// answer prints the verdict of each grant, and fails as the hub would if none applies.
func (q *claimsQuery) answer(subjects []*check.Subject) error {
	hubs := slices.DeleteFunc(subjects, func(s *check.Subject) bool {
		return s.Settings == nil || s.Settings.Hub == nil
	})
	if len(hubs) != 1 {
		return fault.Usage(fmt.Sprintf("the input has the settings of %d hubs, and --caller needs one", len(hubs)),
			"give check that hub's settings file, its HelmRelease or its rendered manifests")
	}
	policy := hubs[0].Settings.Hub.Policy
	if _, isKnown := policy.Callers[q.caller]; !isKnown {
		return fault.Usage("the hub has no caller named "+text.Quoted(q.caller),
			"set --caller to one of: "+strings.Join(slices.Sorted(maps.Keys(policy.Callers)), ", "))
	}
	claims, err := q.claims()
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, verdict := range policy.Explain(q.caller, claims) {
		fmt.Fprintln(&out, text.Safe(verdict))
	}
	var targets []string
	for _, decision := range policy.Granted(q.caller, claims) {
		targets = append(targets, decision.Target)
	}
	fmt.Fprintf(&out, "caller %s with these claims gets: %s\n", q.caller,
		cmp.Or(strings.Join(targets, ", "), "nothing"))
	if err := result(out.String()); err != nil || len(targets) > 0 {
		return err
	}
	return process.Exit{Status: fault.ExitCode(client.AccessDenied)}
}
