package source

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

// SecretCheck is the name of the checks of the long-lived secret, whatever its kind.
const SecretCheck = "api-token"

// checkSecret reports whether there is anything to present.
func (d *Diagnosis) checkSecret(from base) bool {
	secrets, err := from.Secrets()
	if err != nil {
		d.Fail(SecretCheck, err)
		return false
	}
	token := secrets.SubjectToken.Reveal()
	d.secrets = append(d.secrets, token, secrets.ClientSecret.Reveal())
	info, isAPIToken := jwt.ParseAPIToken(token)
	if d.IsKanidm() && !isAPIToken {
		d.Fail(SecretCheck, rejected(from.Secret, "does not hold a Kanidm API token", jwt.ReplaceHint))
		return false
	}
	d.APIToken = info

	what, cure := "the token in "+describe(from.Secret), jwt.RenewHint
	_, expiry := jwt.Times(token)
	// A compact API token tells neither its account nor its expiry.
	if info.AccountID != "" {
		what, cure = fmt.Sprintf("%q of account %s", info.Label, info.AccountID), jwt.ReplaceHint
		expiry = info.Expiry
	}
	cure = strings.Replace(cure, "subject_token_file", from.Secret.Setting, 1)
	when := expiry.Format(time.RFC3339)
	switch {
	case expiry.IsZero():
		d.Pass(SecretCheck, what+" names no expiry")
	case time.Until(expiry) <= 0:
		d.Fail(SecretCheck, fault.New(fault.CredentialRejected, what+" expired at "+when, cure))
	case info.ExpiresSoon():
		d.Warn(SecretCheck, what+" expires within 14 days, at "+when, cure)
	default:
		d.Pass(SecretCheck, what+" expires at "+when)
	}
	d.checkMode(from.Secret)
	d.checkMode(from.ClientSecret)
	return true
}

// CheckWriteAccess compares the API token's access with its use. It needs write
// access only where it goes to Kanidm's own API, and not to an exchange.
func (d *Diagnosis) CheckWriteAccess(needed bool) {
	switch {
	case d.APIToken.AccountID == "", d.APIToken.ReadWrite == needed:
	case needed:
		d.Warn(SecretCheck, "it is read-only, so a root can plan but not apply",
			"to manage Kanidm, replace it with one made with --readwrite")
	default:
		d.Warn(SecretCheck, "it has write access to Kanidm, which an exchange does not need",
			"replace it with one made without --readwrite")
	}
}

// checkMode warns of a secret that the machine's other users can read. A pod's
// Secret must be open to all, and is told apart by its owner or its read-only volume.
func (d *Diagnosis) checkMode(secret target.Secret) {
	var file unix.Stat_t
	isOpen := unix.Stat(secret.File, &file) == nil && file.Mode&unix.S_IROTH != 0
	if isOpen && int(file.Uid) == os.Geteuid() && !errors.Is(unix.Access(secret.File, unix.W_OK), unix.EROFS) {
		d.Warn(SecretCheck, fmt.Sprintf("%s has mode %04o, which lets every user of this machine read it",
			describe(secret), file.Mode&0o777), "run `chmod 600` on it")
	}
}
