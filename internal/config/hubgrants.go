package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// addGrants fills in Policy and BadGrants.
func (h *Hub) addGrants(s *hubSettings, targets []target.Spec) {
	h.Policy = &grants.Policy{Callers: map[string]grants.Caller{}, IsStatic: map[string]bool{}}
	for i, caller := range h.Callers {
		h.Policy.Callers[caller.Name] = grants.Caller{
			Kind: caller.Kind, IssuerURL: caller.IssuerURL, OwnerClaims: s.callers[i].keys.OwnerClaims.list(),
		}
	}
	byName := map[string]*target.Spec{}
	for i, t := range targets {
		byName[t.Name], h.Policy.IsStatic[t.Name] = &targets[i], isStatic(t)
	}
	var bad problems
	isTaken, callerOf := map[string]bool{}, map[string]string{}
	for _, grant := range s.grants {
		switch {
		case grant.mistake != nil:
			bad.fail(grant.mistake)
		case isTaken[grant.Name]:
			bad.fail(grant.section.wrong("has the name of an earlier grant",
				"rename one, so that the audit log tells them apart"))
		default:
			err := h.checkAccount(grant.Grant, byName, callerOf)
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
// callerOf has, for each signed target, the one caller whose own subjects the hub signs.
func (h *Hub) checkAccount(grant grants.Grant, targets map[string]*target.Spec, callerOf map[string]string) error {
	for _, name := range grant.Targets {
		switch t := targets[name]; {
		case t == nil || isStatic(*t):
		case t.Credential.Kind == target.Signed: // The account is only a name in the token.
			if grant.Account != "" {
				continue
			}
			if callerOf[name] = cmp.Or(callerOf[name], grant.Caller); callerOf[name] != grant.Caller {
				return fault.Usage("has no account for the signed target "+name+", and nor has a grant of caller "+
					callerOf[name]+", so the service could not tell their subjects apart", "give one of them an account")
			}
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
			switch spec.Credential.Account = account; {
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

// WithoutRemovedGrants is for a hub whose settings file has been edited and cannot
// be loaded. It returns these settings with only those grants that are still written
// in the file, so that a mistake elsewhere does not keep a removed grant alive.
// If the file has no list of grants at all, as when it is half written, they all stay.
func (c *Config) WithoutRemovedGrants() *Config {
	written, hasList := grantsWrittenIn(c.File)
	if !hasList {
		return c
	}
	isWritten := map[string]bool{}
	for _, grant := range written {
		isWritten[meaning(grant.Grant)] = true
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

func grantsWrittenIn(file string) (written []listedGrant, hasList bool) {
	content, _ := files.ReadLimited(file, MaxFileSize)
	if s, _ := Read(Sources{FileFlag: file, Content: content}); s.hub != nil && s.hub.Grants.where != "" {
		return s.hub.grants, true
	}
	// The file is not YAML as a whole, so each item of the list is parsed alone.
	lines := strings.ReplaceAll(text.Decode(content), "\r", "") + "\n"
	const blank = ` *(?:#.*)?\n`
	list := regexp.MustCompile(`(?m)^ +grants:(?:` + blank + `)+( *)- `).FindStringSubmatch(lines)
	if list == nil {
		return nil, false
	}
	d, indent := &document{budget: 4 * maxValues}, list[1]
	items := regexp.MustCompile(`(?m)^` + indent + `- .*\n(?:` + indent + ` .*\n|` + blank + `)*`)
	for _, item := range items.FindAllString(lines, maxValues) {
		if root, err := d.parse([]byte(item)); err == nil && root != nil && root.Content != nil {
			written = append(written, d.readGrant("", root.Content[0]))
		}
	}
	return written, true
}
