package config

import (
	"path"
	"strings"
)

// vaultMount takes the path as `vault auth list` shows it, or as the API spells it.
func (c *checker) vaultMount(v value) string {
	mount := strings.TrimPrefix(strings.Trim(c.word(v), "/"), "auth/")
	if v.text != "" && (path.Clean("/"+mount) != "/"+mount || mount == "" || strings.ContainsAny(mount, `?#%\`)) {
		c.fail(v.wrong("is not the path of an auth method", "use a path from `vault auth list`, such as jwt"))
	}
	return mount
}

func (c *checker) checkLogin(s *targetKeys, t Target) {
	switch {
	case !t.Provider.NeedsLogin:
		c.unset("has no effect with provider "+t.Provider.Name+", which has no login", "set provider to vault, or remove it", s.VaultRole, s.VaultMount)
	case t.VaultRole == "":
		c.unset("is set without vault_role", "set vault_role, or remove it", s.VaultMount)
	case t.URL == "":
		c.fail(s.VaultRole.wrong("is set without url", "set url to Vault's address"))
	}
}
