package providers

// Vault takes the JWT in the body of a login, so it has no proxy. It has no
// identity check either: that would need a role and leave a Vault token behind.
func init() {
	register(Provider{Name: "vault", Variables: vaultVariables, Overrides: []string{"VAULT_TOKEN"}})
}

func vaultVariables(a Access) map[string]string {
	variables := map[string]string{"TERRAFORM_VAULT_AUTH_JWT": a.Token}
	if a.URL != nil {
		variables["VAULT_ADDR"] = a.URL.String()
	}
	if a.CAFile != "" {
		variables["VAULT_CACERT"] = a.CAFile
	}
	return variables
}
