package devissuer

import (
	"encoding/json"
	"slices"
	"strings"
)

type registeredClaims struct {
	Issuer    string `json:"iss"`
	Subject   string `json:"sub"`
	Audience  string `json:"aud"`
	Expiry    int64  `json:"exp"`
	NotBefore int64  `json:"nbf"`
	IssuedAt  int64  `json:"iat"`
	ID        string `json:"jti"`
}

type claimSet map[string]json.RawMessage

func set[T string | []string](claims claimSet, name string, value T) {
	claims[name] = must(json.Marshal(value))
}

func (r registeredClaims) claimSet() claimSet {
	claims := claimSet{}
	_ = json.Unmarshal(must(json.Marshal(r)), &claims)
	return claims
}

// issue signs a token pair. As in Kanidm, only the ID token says anything about
// the account beyond its UUID.
func (iss *Issuer) issue(c *client, account Account, scopes []string) (accessToken, idToken string) {
	now := iss.now()
	registered := registeredClaims{
		Issuer: iss.IssuerURL(c.Name), Subject: uuidOf(account.Name), Audience: c.Name,
		Expiry: now.Add(iss.lifetime).Unix(), NotBefore: now.Unix(), IssuedAt: now.Unix(), ID: newUUID(),
	}
	access := registered.claimSet()
	set(access, "client_id", c.Name)
	set(access, "scope", strings.Join(scopes, " "))
	set(access, "session_id", registered.ID)
	accessToken = c.key.sign("at+jwt", must(json.Marshal(access)))
	if !slices.Contains(scopes, "openid") {
		return accessToken, ""
	}

	id := registered.claimSet()
	set(id, "azp", c.Name)
	set(id, "name", account.Name)
	set(id, "scopes", scopes)
	set(id, "preferred_username", spn(account.Name))
	if c.ShortNames {
		set(id, "preferred_username", account.Name)
	}
	if account.Mail != "" && slices.Contains(scopes, "email") {
		set(id, "email", account.Mail)
	}
	c.addMappedClaims(id, account)
	if groups := groupsClaim(account, scopes); groups != nil {
		set(id, "groups", groups)
	}
	return accessToken, c.key.sign("", must(json.Marshal(id)))
}

func (c *client) addMappedClaims(claims claimSet, account Account) {
	merged := map[string][]string{}
	for _, m := range c.ClaimMaps {
		if !slices.Contains(account.allGroups(), m.Group) {
			continue
		}
		values := slices.Compact(slices.Sorted(slices.Values(append(merged[m.Claim], m.Values...))))
		merged[m.Claim] = values
		if m.Join == "" {
			set(claims, m.Claim, values)
		} else {
			set(claims, m.Claim, strings.Join(values, m.Join))
		}
	}
}

func groupsClaim(account Account, scopes []string) []string {
	both := slices.Contains(scopes, "groups")
	var claim []string
	for _, group := range account.allGroups() {
		if both || slices.Contains(scopes, "groups_uuid") {
			claim = append(claim, uuidOf(group))
		}
		if both || slices.Contains(scopes, "groups_spn") {
			claim = append(claim, spn(group))
		}
		if slices.Contains(scopes, "groups_name") {
			claim = append(claim, group)
		}
	}
	return claim
}
