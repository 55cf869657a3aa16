package config

import (
	"cmp"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

type grantKeys struct {
	Name    value `yaml:"name"`
	Caller  value `yaml:"caller"`
	Match   value `yaml:"match" form:"nested"`
	Account value `yaml:"account"`
	Targets value `yaml:"targets" form:"list"`
}

// isList also takes null for an empty list.
func (v value) isList() bool { return !v.Exists() || v.Kind == yaml.SequenceNode }

// addGrants fills in Policy and BadGrants.
func (c *checker) addGrants(h *Hub, list value, targets []target.Spec) {
	if !list.isList() {
		c.wrong(list, "must be a list", "start each grant with `- caller: NAME`")
		return
	}
	credentials := map[string]target.Credential{}
	for _, t := range targets {
		credentials[t.Name], h.Policy.IsStatic[t.Name] = t.Credential, t.Credential.Kind == target.Static
	}
	var bad problems
	isTaken, callerOf := map[string]bool{}, map[string]string{}
	for i, node := range list.Children {
		// A grant's mistakes spoil that grant alone, so it has a checker of its own.
		alone, section := checker{Settings: c.Settings}, value{node, fmt.Sprint("grant ", i+1)}
		grant := alone.grant(section)
		if grant.Name != section.name {
			section.name = grant.Name + ": " + section.name
		}
		if isTaken[grant.Name] {
			alone.wrong(section, "has the name of an earlier grant",
				"rename one, so that the audit log tells them apart")
		}
		isTaken[grant.Name] = true
		if alone.problems == nil {
			err := h.checkAccount(grant, credentials, callerOf)
			if err == nil {
				err = h.Policy.Add(grant)
			}
			if err != nil {
				alone.wrong(section, err.Error(), fault.From(err).Hint)
			}
		}
		bad.fail(alone.first())
	}
	h.BadGrants = bad
}

// grant checks how a grant is written, and not what it means.
func (c *checker) grant(section value) grants.Grant {
	keys := read[grantKeys](c, section)
	name := cmp.Or(keys.Name.Text, section.name)
	if len(name) > 100 || name != text.Safe(name) {
		c.wrong(keys.Name, "is not fit for the audit log", "use a short name on one line")
	}
	// An empty account is a template's slip, and must not fall back on the target's own token.
	if keys.Account.Line > 0 && !isSafeName(keys.Account.Text) {
		c.wrong(keys.Account, "is not the short name of an account", nameCure)
	}
	return grants.Grant{
		Name: name, Caller: keys.Caller.Text, Match: c.mapping(keys.Match),
		Account: keys.Account.Text, Targets: keys.Targets.list(),
	}
}

// checkAccount wants a credential for each target of the grant.
// own has the targets' own credentials.
// callerOf has, for each signed target, the one caller whose own subjects the hub signs.
func (h *Hub) checkAccount(grant grants.Grant, own map[string]target.Credential, callerOf map[string]string) error {
	for _, name := range grant.Targets {
		credential, isKnown := own[name]
		isSigned := credential.Kind == target.Signed
		switch {
		case !isKnown || credential.Kind == target.Static:
		case isSigned && grant.Account != "": // The account is only a name in the token.
		case isSigned:
			callerOf[name] = cmp.Or(callerOf[name], grant.Caller)
			if callerOf[name] != grant.Caller {
				return fault.Usage("has no account for the signed target "+name+", and nor has a grant of caller "+
					callerOf[name]+", so the service could not tell their subjects apart",
					"give one of them an account")
			}
		case grant.Account == "" && !credential.Secret.IsSet():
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
	for pair := range c.Hub.Policy.Pairs() {
		accounts[pair.Target] = append(accounts[pair.Target], pair.Account)
	}
	for _, t := range c.Targets {
		needsAPIToken := t.Credential.Kind == source.Exchanged
		if !needsAPIToken || t.Credential.Secret.IsSet() {
			specs = append(specs, t)
		}
		for _, account := range slices.Sorted(slices.Values(accounts[t.Name])) {
			spec, file := t, c.Hub.Accounts[account]
			spec.Credential.Account = account
			switch {
			case account == "":
				continue
			case !needsAPIToken:
			case file != "":
				spec.Credential.Secret = target.Secret{Setting: "token_file of account " + account, File: file}
			default:
				spec.Credential.Kind, spec.Credential.Secret = source.Kept, target.Secret{}
			}
			specs = append(specs, spec)
		}
	}
	return specs
}
