package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"os"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

// firstFormat is what the first release hashed. It is spelled out so that no
// change of a Go struct can make a command pass over an older sidecar.
const firstFormat = `{"Name":%s,"URL":%s,"CA":%s,"ProxyAddr":%s,"Credential":{"Setting":%s,"File":%s,"Value":"[redacted]"},"Static":%t,` +
	`"Exchange":{"IssuerURL":%s,"Kind":%s,"Audience":%s,"Scopes":%s,"Token":%s,"RequireClaims":%s,"ClientID":%s,` +
	`"SubjectTokenType":%s,"RequestedTokenType":%s,"Resource":%s,"Transport":null},` +
	`"ClientSecret":{"Setting":%s,"File":%s,"Value":"[redacted]"}}` + "\n%s\n%s"

// Fingerprint changes with any setting that decides whose token this is or where it goes.
func (t Target) Fingerprint() string {
	if t.ownFingerprint != nil {
		return t.ownFingerprint()
	}
	digest, e := sha256.New(), t.Exchange
	fmt.Fprintf(digest, firstFormat, asJSON(t.Name), asJSON(t.URL), asJSON(t.Route.Roots()), asJSON(t.ProxyAddr), asJSON(t.Credential.Setting), asJSON(t.Credential.File), t.Static,
		asJSON(e.IssuerURL), asJSON(e.Kind), asJSON(e.Audience), asJSON(e.Scopes), asJSON(e.Token), asJSON(e.RequireClaims), asJSON(e.ClientID),
		asJSON(e.SubjectTokenType), asJSON(e.RequestedTokenType), asJSON(e.Resource),
		asJSON(t.ClientSecret.Setting), asJSON(t.ClientSecret.File), t.Provider.Name, t.Credential.Value.Reveal())
	// A later setting counts only where it is used, so that all others keep their fingerprints.
	later := map[string]string{
		"client_auth": string(e.ClientAuth), "namespace": t.Namespace,
		"vault_role": t.VaultRole, "vault_mount": t.VaultMount, "tls_server_name": t.Route.ServerName, "https_proxy": t.Route.Proxy,
		"client_cert_file": t.Route.ClientCertFile, "client_key_file": t.Route.ClientKeyFile,
	}
	if t.unlisted {
		later["targets"] = "all that the hub grants"
	}
	maps.DeleteFunc(later, func(_, content string) bool { return content == "" })
	if len(later)+len(t.Variables)+len(e.Parameters) > 0 {
		fmt.Fprintf(digest, "\n%q\n%q\n%q", later, t.Variables, e.Parameters)
	}
	return hex.EncodeToString(digest.Sum(nil)[:12])
}

func asJSON[T ~string | []byte | []string | map[string][]string](value T) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}

// ActionsTokenVariable holds the secret with which a job of Forgejo or GitHub Actions asks for its OIDC token.
const ActionsTokenVariable = "ACTIONS_ID_TOKEN_REQUEST_TOKEN"

// ofThisJob tells apart the brokers of CI jobs that have the same settings. It is no
// part of Fingerprint, which names cache files, so that jobs do not each leave one behind.
func (t Target) ofThisJob(fingerprint string) string {
	if !t.Credential.FromActions {
		return fingerprint
	}
	digest := sha256.Sum256([]byte(fingerprint + os.Getenv(ActionsTokenVariable)))
	return hex.EncodeToString(digest[:12])
}

// Matches reports whether a running broker's target is one of these settings.
func (c *Config) Matches(served client.Target, own Target) bool {
	fingerprint := own.ofThisJob(own.Fingerprint())
	return served.Fingerprint == fingerprint || !c.settings.secretsGiven && served.FingerprintWithoutSecrets == fingerprint
}
