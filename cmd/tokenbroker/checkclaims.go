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
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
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
	cmd.Flags().StringVar(&q.caller, "caller", "", "say what the hub would grant to the caller of this `name`, given its claims")
	cmd.Flags().StringArrayVar(&q.pairs, "claim", nil, "a claim of that caller, as `name=value`; repeat it for more")
	cmd.Flags().StringVar(&q.file, "claims", "", "a `file` with the JSON payload of that caller's token")
	return q
}

func (q *claimsQuery) isAsked() bool { return q.caller != "" || q.file != "" || len(q.pairs) > 0 }

func (q *claimsQuery) claims() (grants.Claims, error) {
	claims := grants.Claims{}
	if q.file != "" {
		input, err := readInput(q.file)
		if err != nil {
			return nil, err
		}
		if claims, err = grants.ParseClaims([]byte(text.Decode(input.Content))); err != nil {
			return nil, fault.Usage(input.Name+": "+err.Error(), "give --claims the decoded payload of a token, not the token itself")
		}
	}
	given := grants.Claims{}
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
func (q *claimsQuery) answer(report check.Report) error {
	hubs := slices.DeleteFunc(report.Passed, func(s check.Subject) bool { return s.Settings.Hub == nil })
	if len(hubs) != 1 {
		return fault.Usage(fmt.Sprintf("the input has the settings of %d hubs, and --caller needs one", len(hubs)), "give check that hub's settings file, or its rendered manifests")
	}
	hub := hubs[0].Settings.Hub
	if err := q.checkCaller(hub); err != nil {
		return err
	}
	claims, err := q.claims()
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, verdict := range hub.Policy.Explain(q.caller, claims) {
		fmt.Fprintln(&out, text.Safe(verdict))
	}
	targets := hub.Policy.Targets(q.caller, claims)
	fmt.Fprintf(&out, "caller %s with these claims gets: %s\n", q.caller, cmp.Or(strings.Join(targets, ", "), "nothing"))
	if err := result(out.String()); err != nil || len(targets) > 0 {
		return err
	}
	return process.Exit{Status: fault.ExitCode(client.AccessDenied)}
}

func (q *claimsQuery) checkCaller(hub *config.Hub) error {
	var names []string
	for _, caller := range hub.Callers {
		names = append(names, caller.Name)
	}
	if slices.Contains(names, q.caller) {
		return nil
	}
	return fault.Usage("the hub has no caller named "+text.Quoted(q.caller), "set --caller to one of: "+strings.Join(names, ", "))
}
