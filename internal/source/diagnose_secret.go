package source

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// SecretCheck is the name of the checks of the long-lived secret, whatever its kind.
const SecretCheck = "api-token"

// checkSecret reports whether there is anything to present.
func (d *Diagnosis) checkSecret(from Source) bool {
	secrets, err := from.Secrets()
	if err != nil {
		d.Fail(SecretCheck, err)
		return false
	}
	token := secrets.SubjectToken.Reveal()
	d.secrets = append(d.secrets, token, secrets.ClientSecret.Reveal())
	defer d.checkModes(d.Target.Credential.Secret, d.Target.Credential.ClientSecret)

	info, isAPIToken := jwt.ParseAPIToken(token)
	where := strings.TrimSpace(d.Target.Credential.Secret.Setting + " " + d.Target.Credential.Secret.File)
	switch _, expiry := jwt.Times(token); {
	case isAPIToken:
		d.APIToken = info
		d.checkAPIToken()
	case d.IsKanidm():
		d.Fail(SecretCheck, fault.New(client.CredentialRejected, where+" does not hold a Kanidm API token", jwt.ReplaceHint))
		return false
	case expiry.IsZero():
		d.Pass(SecretCheck, "read from "+where)
	case time.Until(expiry) <= 0:
		d.Fail(SecretCheck, fault.New(client.CredentialRejected, "the JWT in "+where+" expired at "+expiry.Format(time.RFC3339), d.forOwnSetting(jwt.RenewHint)))
	default:
		d.Pass(SecretCheck, "read from "+where+", expires at "+expiry.Format(time.RFC3339))
	}
	return true
}

// forOwnSetting rewrites a hint for a target whose secret is not in subject_token_file.
func (d *Diagnosis) forOwnSetting(hint string) string {
	return strings.Replace(hint, "subject_token_file", d.Target.Credential.Secret.Setting, 1)
}

func (d *Diagnosis) checkAPIToken() {
	info, replace := d.APIToken, d.forOwnSetting(jwt.ReplaceHint)
	token, expiry := fmt.Sprintf("%q of account %s", info.Label, info.AccountID), info.Expiry.Format(time.RFC3339)
	switch {
	case info.Compact:
		d.Pass(SecretCheck, "a compact API token, which does not tell its account, expiry or access")
	case info.Expiry.IsZero():
		d.Pass(SecretCheck, token+", never expires")
	case time.Until(info.Expiry) <= 0:
		d.Fail(SecretCheck, fault.New(client.CredentialRejected, token+" expired at "+expiry, replace))
	case info.ExpiresSoon():
		d.Add(SecretCheck, client.Warn, token+" expires within 14 days, at "+expiry, replace)
	default:
		d.Pass(SecretCheck, token+", expires at "+expiry)
	}
}

// CheckWriteAccess compares the API token's access with its use. It needs write
// access only where it goes to Kanidm's own API, and not to an exchange.
func (d *Diagnosis) CheckWriteAccess(needed bool) {
	switch {
	case d.APIToken.AccountID == "":
	case d.APIToken.ReadWrite && !needed:
		d.Add(SecretCheck, client.Warn, "it has write access to Kanidm, which an exchange does not need", "replace it with one made without --readwrite")
	case !d.APIToken.ReadWrite && needed:
		d.Add(SecretCheck, client.Warn, "it is read-only, so a root can plan but not apply", "to manage Kanidm, replace it with one made with --readwrite")
	}
}

// checkModes warns of a secret that the machine's other users can read. A pod's
// Secret must be open to all, and is told apart by its owner or its read-only volume.
func (d *Diagnosis) checkModes(credentials ...target.Secret) {
	const readableByOthers = 0o004
	for _, c := range credentials {
		info, err := os.Stat(c.File)
		if err != nil || info.Mode().Perm()&readableByOthers == 0 || errors.Is(unix.Access(c.File, unix.W_OK), unix.EROFS) {
			continue
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) == os.Geteuid() {
			d.Add(SecretCheck, client.Warn, fmt.Sprintf("%s %s has mode %04o, which lets every user of this machine read it", c.Setting, c.File, info.Mode().Perm()),
				"run `chmod 600` on it")
		}
	}
}
