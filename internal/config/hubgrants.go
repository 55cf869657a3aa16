package config

import (
	"fmt"
	"slices"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// addGrants fills in Policy and BadGrants.
func (h *Hub) addGrants(s *hubSettings, targets []target.Spec) {
	h.Policy = &grants.Policy{Callers: map[string]grants.Caller{}, IsStatic: map[string]bool{}}
	for i, caller := range h.Callers {
		h.Policy.Callers[caller.Name] = grants.Caller{
			Kind: caller.Kind, IssuerURL: caller.IssuerURL, OwnerClaims: s.callers[i].OwnerClaims.list(),
		}
	}
	byName := map[string]*target.Spec{}
	for i, t := range targets {
		byName[t.Name], h.Policy.IsStatic[t.Name] = &targets[i], isStatic(t)
	}
	var bad problems
	isTaken := map[string]bool{}
	for _, grant := range s.grants {
		switch {
		case grant.mistake != nil:
			bad.fail(grant.mistake)
		case isTaken[grant.Name]:
			bad.fail(grant.section.wrong("has the name of an earlier grant", "rename one, so that the audit log tells them apart"))
		default:
			err := h.checkAccount(grant.Grant, byName)
			if err == nil {
				err = h.Policy.Add(grant.Grant)
			}
			if err != nil {
				bad.fail(grant.section.wrong(err.Error(), fault.From(err).Hint))
			}
		}
		isTaken[grant.Name] = true
	}
	h.BadGrants = bad
}

// checkAccount wants a credential for each target of the grant.
func (h *Hub) checkAccount(grant grants.Grant, targets map[string]*target.Spec) error {
	for _, name := range grant.Targets {
		switch t := targets[name]; {
		case t == nil || isStatic(*t):
		case t.Credential.Kind == target.Signed: // The account is only a name in the token.
		case grant.Account == "" && !t.Credential.Secret.IsSet():
			return fault.Usage("has no account, and target "+name+" has no subject_token_file",
				"set account to the service account that its callers act as")
		case grant.Account == "":
		case grant.Account == h.Keeper.Account:
			return fault.Usage("would let its callers act as the keeper", "give them an account of their own")
		case h.Keeper.Account == "" && h.Accounts[grant.Account] == "":
			return fault.Usage("names the account "+grant.Account+", whose API token the hub has no way to get",
				"set keeper, or list the account with its token_file under accounts")
		}
	}
	hasAccounts := func(name string) bool { return !h.Policy.IsStatic[name] }
	if grant.Account != "" && len(grant.Targets) > 0 && !slices.ContainsFunc(grant.Targets, hasAccounts) {
		return fault.Usage("has an account, but its targets are static, so they act as the owner of their own token",
			"remove account")
	}
	return nil
}

// HubSpecs has a Spec for each target as each account that a grant names, and for
// each target that has a credential of its own.
func (c *Config) HubSpecs() (specs []target.Spec) {
	accounts := map[string][]string{}
	for _, pair := range c.Hub.Policy.Pairs() {
		accounts[pair.Target] = append(accounts[pair.Target], pair.Account)
	}
	for _, t := range c.Targets {
		isSigned := t.Credential.Kind == target.Signed
		if isSigned || t.Credential.Secret.IsSet() {
			specs = append(specs, t)
		}
		for _, account := range accounts[t.Name] {
			spec, file := t, c.Hub.Accounts[account]
			switch spec.Credential.Account = account; {
			case account == "":
				continue
			case isSigned:
			case file != "":
				spec.Credential.Secret = target.Secret{Setting: "token_file of account " + account, File: file}
			default:
				spec.Credential.Kind, spec.Credential.Secret = target.Kept, target.Secret{}
			}
			specs = append(specs, spec)
		}
	}
	return specs
}

// WithoutRemovedGrants is for a hub whose settings file has been edited and cannot
// be loaded. It returns these settings with only those grants that are still written
// in the file, so that a mistake elsewhere does not keep a removed grant alive.
// If not even the list of grants can be made out, they all stay.
func (c *Config) WithoutRemovedGrants() *Config {
	edited, _ := Read(Sources{FileFlag: c.File})
	if edited.hub == nil || edited.hub.grants == nil && edited.hub.hasMistakes {
		return c
	}
	// A grant's name may be its place in the list, which a removal changes.
	content := func(grant grants.Grant) string {
		grant.Name = ""
		return fmt.Sprintf("%q", grant)
	}
	isWritten := map[string]bool{}
	for _, grant := range edited.hub.grants {
		isWritten[content(grant.Grant)] = true
	}
	narrowed, hub := *c, *c.Hub
	hub.Policy = hub.Policy.Only(func(grant grants.Grant) bool { return isWritten[content(grant)] })
	narrowed.Hub = &hub
	return &narrowed
}
