package devissuer

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"
)

// An Account is a service account and the names of its groups.
type Account struct {
	Name   string
	Groups []string
	// Mail, if set, becomes the claim email under the scope of that name.
	Mail string
	// ManagedBy is the one account or group that may manage the account's API tokens.
	ManagedBy string
	// Expired makes Kanidm refuse the account's tokens, which stay listed.
	Expired bool
}

// A Client is an OAuth2 client: one audience, with its own issuer URL and keys.
type Client struct {
	Name string
	// ScopeMaps grants scopes to the members of a group.
	ScopeMaps map[string][]string
	ClaimMaps []ClaimMap
	// ShortNames makes preferred_username the account's name, not its SPN.
	ShortNames bool
	// LegacyCrypto signs with RS256, not ES256.
	LegacyCrypto bool
	// Origin, such as https://app.example.com, is where a resource may point.
	Origin string
}

// A ClaimMap adds values to a claim in the ID tokens of a group's members.
type ClaimMap struct {
	Claim  string
	Group  string
	Values []string
	// Join makes the claim one string with this separator. Empty makes an array.
	Join string
}

type client struct {
	Client
	key signingKey
}

// AddAccount creates or replaces an account.
func (iss *Issuer) AddAccount(account Account) {
	iss.locked(func() { iss.accounts[account.Name] = account })
}

// RemoveAccount deletes an account.
func (iss *Issuer) RemoveAccount(name string) { iss.locked(func() { delete(iss.accounts, name) }) }

// AddClient creates a client, or replaces it and so its signing key.
func (iss *Issuer) AddClient(c Client) {
	key := newSigningKey(c.LegacyCrypto)
	iss.locked(func() { iss.clients[c.Name] = &client{Client: c, key: key} })
}

// RemoveClient deletes a client.
func (iss *Issuer) RemoveClient(name string) { iss.locked(func() { delete(iss.clients, name) }) }

// ClientFor is a client that gives the usual scopes to the account's groups.
func ClientFor(name string, account Account) Client {
	c := Client{Name: name, ScopeMaps: map[string][]string{}, ShortNames: true}
	for _, group := range account.Groups {
		c.ScopeMaps[group] = []string{"openid", "groups", "groups_name"}
	}
	return c
}

// ArgoCDClient is the client argocd of the Kanidm guide, for the group argocd_admins.
func ArgoCDClient() Client {
	c := ClientFor("argocd", Account{Groups: []string{"argocd_admins"}})
	c.ScopeMaps["argocd_admins"] = append(c.ScopeMaps["argocd_admins"], "email")
	c.ClaimMaps = []ClaimMap{{Claim: "argocd_role", Group: "argocd_admins", Values: []string{"admin"}}}
	return c
}

// Grant creates the account and a ClientFor it under each name. It returns an
// API token of the account.
func (iss *Issuer) Grant(account Account, clients ...string) string {
	iss.AddAccount(account)
	for _, name := range clients {
		iss.AddClient(ClientFor(name, account))
	}
	return iss.NewAPIToken(account.Name, APITokenOptions{Label: "tokenbroker", Age: time.Hour})
}

// allGroups adds the built-in groups that Kanidm puts every account, and every administrator, in.
func (a Account) allGroups() []string {
	groups := append([]string{"idm_all_accounts"}, a.Groups...)
	administers := func(g string) bool { return strings.HasPrefix(g, "idm_") && strings.HasSuffix(g, "admins") }
	if slices.ContainsFunc(a.Groups, administers) {
		groups = append(groups, "idm_high_privilege")
	}
	return groups
}

// AddKeeper creates an account that manages itself and the named accounts, through the group NAME_managers.
// It returns a read-write API token of it.
func (iss *Issuer) AddKeeper(name string, managed ...string) string {
	group := name + "_managers"
	iss.AddAccount(Account{Name: name, Groups: []string{group}, ManagedBy: group})
	iss.locked(func() {
		for _, other := range managed {
			account := iss.accounts[other]
			account.Name, account.ManagedBy = other, group
			iss.accounts[other] = account
		}
	})
	return iss.NewAPIToken(name, APITokenOptions{Label: "adopt", ReadWrite: true})
}

func (c *client) grants(account Account, scope string) bool {
	return slices.ContainsFunc(account.allGroups(), func(group string) bool {
		return slices.Contains(c.ScopeMaps[group], scope)
	})
}

func spn(name string) string { return name + "@" + Domain }

func uuidOf(name string) string {
	sum := sha256.Sum256([]byte(name))
	return formatUUID(sum[:16])
}

func newUUID() string { return uuidOf(rand.Text()) }

func formatUUID(b []byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

// AddDemo sets the issuer up as the Kanidm guide would, with one account, tofu-demo. It returns an API token of that.
func (iss *Issuer) AddDemo() string {
	account := Account{Name: "tofu-demo", Groups: []string{"k8s_configmap_writers", "argocd_admins"}}
	token := iss.Grant(account, "kubernetes", "forgejo", "vault")
	iss.AddClient(ArgoCDClient())
	return token
}
