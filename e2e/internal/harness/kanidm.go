package harness

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A Kanidm is a real server with an empty database.
type Kanidm struct {
	Site Site
	// Password is that of idm_admin.
	Password string

	t      testing.TB
	admin  API
	groups map[string]bool
	// revocations holds the path that destroys each API token.
	revocations map[string]string
}

// StartKanidm returns once idm_admin has logged in.
func StartKanidm(t testing.TB, kanidmd string) *Kanidm {
	t.Helper()
	return StartKanidmAs(t, kanidmd, "")
}

// StartKanidmAs is StartKanidm for a server that callers reach as https://domain,
// through a proxy. Its tokens name that origin, while Site.URL stays on loopback.
func StartKanidmAs(t testing.TB, kanidmd, domain string) *Kanidm {
	t.Helper()
	dir, addr := TempDir(t), FreeAddr(t)
	cert, key, err := selfsigned.New("kanidm")
	testkit.Check(t, err)
	site := Site{"https://localhost:" + portOf(addr), cert, WriteFile(t, dir, "cert.pem", string(cert)), "localhost"}
	origin := site.URL
	if domain != "" {
		site.Domain, origin = domain, "https://"+domain
	}
	config := WriteFile(t, dir, "server.toml", fmt.Sprintf(`version = "2"
bindaddress = %q
adminbindpath = %q
db_path = %q
tls_chain = %q
tls_key = %q
domain = %q
origin = %q
`, addr, filepath.Join(dir, "admin.sock"), filepath.Join(dir, "kanidm.db"), site.CAFile, WriteFile(t, dir, "key.pem", string(key)), site.Domain, origin))
	server := Command{Path: kanidmd, Args: []string{"server", "-c", config}}.Start(t)
	server.Await(t, "Kanidm to answer", API{URL: site.URL, CA: cert}.Answers("/status"))

	recovery := Command{Path: kanidmd, Args: []string{"recover-account", "idm_admin", "-c", config}}.Run(t)
	password := regexp.MustCompile(`new_password[^"]*"(\w+)"`).FindStringSubmatch(recovery.Stdout + recovery.Stderr)
	if password == nil {
		t.Fatalf("recover-account gave no password: %+v", recovery)
	}
	k := &Kanidm{Site: site, Password: password[1], t: t, groups: map[string]bool{}, revocations: map[string]string{}}
	k.logIn()
	return k
}

func (k *Kanidm) logIn() {
	k.admin = API{URL: k.Site.URL, CA: k.Site.CA, Header: http.Header{}}
	var reply Reply
	for _, step := range []string{
		`{"init2":{"username":"idm_admin","issue":"token","privileged":true}}`,
		`{"begin":"password"}`,
		fmt.Sprintf(`{"cred":{"password":%q}}`, k.Password),
	} {
		var err error
		reply, err = k.admin.Do(http.MethodPost, "/v1/auth", `{"step":`+step+`}`)
		testkit.Check(k.t, err)
		const session = "X-Kanidm-Auth-Session-Id"
		k.admin.Header.Set(session, cmp.Or(reply.Header.Get(session), k.admin.Header.Get(session)))
	}
	token := Decode[struct{ State struct{ Success string } }](k.t, reply.Body).State.Success
	k.admin.Header = http.Header{"Authorization": {"Bearer " + token}}
}

// API calls Kanidm as idm_admin.
func (k *Kanidm) API() API { return k.admin }

func (k *Kanidm) post(path, body string) string {
	return k.admin.Call(k.t, http.MethodPost, path, body)
}

func (k *Kanidm) addGroup(name string) {
	if !k.groups[name] {
		k.groups[name] = true
		k.post("/v1/group", fmt.Sprintf(`{"attrs":{"name":[%q]}}`, name))
	}
}

// AddAccount creates a service account and its groups.
func (k *Kanidm) AddAccount(account devissuer.Account) {
	k.post("/v1/service_account", fmt.Sprintf(`{"attrs":{"name":[%[1]q],"displayname":[%[1]q],"entry_managed_by":["idm_admin"]}}`, account.Name))
	if account.Mail != "" {
		k.post("/v1/service_account/"+account.Name+"/_attr/mail", Encode([]string{account.Mail}))
	}
	for _, group := range account.Groups {
		k.addGroup(group)
		k.post("/v1/group/"+group+"/_attr/member", Encode([]string{account.Name}))
	}
}

// RemoveAccount deletes a service account.
func (k *Kanidm) RemoveAccount(name string) {
	k.admin.Call(k.t, http.MethodDelete, "/v1/service_account/"+name, "")
}

// AddClient creates a basic OAuth2 client.
func (k *Kanidm) AddClient(c devissuer.Client) {
	k.post("/v1/oauth2/_basic", Encode(map[string]map[string][]string{"attrs": {
		"name": {c.Name}, "displayname": {c.Name},
		"oauth2_rs_origin_landing":        {cmp.Or(c.Origin, "https://"+c.Name+".example.com")},
		"oauth2_prefer_short_username":    {strconv.FormatBool(c.ShortNames)},
		"oauth2_jwt_legacy_crypto_enable": {strconv.FormatBool(c.LegacyCrypto)},
	}}))
	for group, scopes := range c.ScopeMaps {
		k.addGroup(group)
		k.post("/v1/oauth2/"+c.Name+"/_scopemap/"+group, Encode(scopes))
	}
	for _, m := range c.ClaimMaps {
		k.addGroup(m.Group)
		path := "/v1/oauth2/" + c.Name + "/_claimmap/" + m.Claim
		k.post(path+"/"+m.Group, Encode(m.Values))
		k.post(path, Encode(map[string]string{"": "array", ",": "csv", " ": "ssv"}[m.Join]))
	}
}

// RemoveClient deletes a client.
func (k *Kanidm) RemoveClient(name string) {
	k.admin.Call(k.t, http.MethodDelete, "/v1/oauth2/"+name, "")
}

// NewAPIToken issues an API token. It cannot date one back.
func (k *Kanidm) NewAPIToken(account string, options devissuer.APITokenOptions) string {
	path, expiry := "/v1/service_account/"+account+"/_api_token", "null"
	if !options.Expiry.IsZero() {
		expiry = strconv.FormatInt(options.Expiry.Unix(), 10)
	}
	token := Decode[string](k.t, k.post(path,
		fmt.Sprintf(`{"label":%q,"expiry":%s,"read_write":%t,"compact":%t}`, options.Label, expiry, options.ReadWrite, options.Compact)))
	for _, listed := range Decode[[]struct {
		Label string
		ID    string `json:"token_id"`
	}](k.t, k.admin.Call(k.t, http.MethodGet, path, "")) {
		if listed.Label == options.Label {
			k.revocations[token] = path + "/" + listed.ID
		}
	}
	return token
}

// Revoke destroys an API token whose label is unique in its account.
func (k *Kanidm) Revoke(token string) { k.admin.Call(k.t, http.MethodDelete, k.revocations[token], "") }

// Grant does what devissuer's does.
func (k *Kanidm) Grant(account devissuer.Account, clients ...string) string {
	k.AddAccount(account)
	for _, name := range clients {
		k.AddClient(devissuer.ClientFor(name, account))
	}
	return k.NewAPIToken(account.Name, devissuer.APITokenOptions{Label: "tokenbroker"})
}
