package doctor

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// secretCheck is the name of the checks of the long-lived secret, whatever its kind.
const secretCheck = "api-token"

// checkSecret reports whether there is anything to present.
func (e *examination) checkSecret() bool {
	secrets, err := e.Source.Secrets()
	if err != nil {
		e.fail(secretCheck, err)
		return false
	}
	token := secrets.SubjectToken.Reveal()
	e.secrets = append(e.secrets, token, secrets.ClientSecret.Reveal())
	defer e.checkModes(e.target.Credential, e.target.ClientSecret)

	info, isAPIToken := apitoken.Parse(token)
	where := strings.TrimSpace(e.target.Credential.Setting + " " + e.target.Credential.File)
	switch expiry := apitoken.JWTExpiry(token); {
	case isAPIToken:
		e.apiToken = info
		e.checkAPIToken()
	case e.isKanidm():
		e.fail(secretCheck, fault.New(client.CredentialRejected, where+" does not hold a Kanidm API token", apitoken.ReplaceHint))
		return false
	case expiry.IsZero():
		e.pass(secretCheck, "read from "+where)
	case time.Until(expiry) <= 0:
		e.fail(secretCheck, fault.New(client.CredentialRejected, "the JWT in "+where+" expired at "+expiry.Format(time.RFC3339), e.forOwnSetting(apitoken.RenewHint)))
	default:
		e.pass(secretCheck, "read from "+where+", expires at "+expiry.Format(time.RFC3339))
	}
	return true
}

// forOwnSetting rewrites a hint for a target whose secret is not in subject_token_file.
func (e *examination) forOwnSetting(hint string) string {
	return strings.Replace(hint, "subject_token_file", e.target.Credential.Setting, 1)
}

func (e *examination) checkAPIToken() {
	info, replace := e.apiToken, e.forOwnSetting(apitoken.ReplaceHint)
	token, expiry := fmt.Sprintf("%q of account %s", info.Label, info.AccountID), info.Expiry.Format(time.RFC3339)
	switch {
	case info.Compact:
		e.pass(secretCheck, "a compact API token, which does not tell its account, expiry or access")
	case info.Expiry.IsZero():
		e.pass(secretCheck, token+", never expires")
	case time.Until(info.Expiry) <= 0:
		e.fail(secretCheck, fault.New(client.CredentialRejected, token+" expired at "+expiry, replace))
	case info.ExpiresSoon():
		e.add(secretCheck, Warn, token+" expires within 14 days, at "+expiry, replace)
	default:
		e.pass(secretCheck, token+", expires at "+expiry)
	}
	if e.target.HandsOutSecret() {
		e.add(secretCheck, Warn, source.HandedOut, source.HandedOutHint)
	}
}

// checkWriteAccess compares the API token's access with its use. It needs write
// access only where it goes to Kanidm's own API, and not to an exchange.
func (e *examination) checkWriteAccess(needed bool) {
	switch {
	case e.apiToken.AccountID == "":
	case e.apiToken.ReadWrite && !needed:
		e.add(secretCheck, Warn, "it has write access to Kanidm, which an exchange does not need", "replace it with one made without --readwrite")
	case !e.apiToken.ReadWrite && needed:
		e.add(secretCheck, Warn, "it is read-only, so a root can plan but not apply", "to manage Kanidm, replace it with one made with --readwrite")
	}
}

// checkModes warns of a secret that the machine's other users can read. A pod's
// Secret must be open to all, and is told apart by its owner or its read-only volume.
func (e *examination) checkModes(credentials ...config.Credential) {
	const readableByOthers = 0o004
	for _, c := range credentials {
		info, err := os.Stat(c.File)
		if err != nil || info.Mode().Perm()&readableByOthers == 0 || errors.Is(unix.Access(c.File, unix.W_OK), unix.EROFS) {
			continue
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) == os.Geteuid() {
			e.add(secretCheck, Warn, fmt.Sprintf("%s %s has mode %04o, which lets every user of this machine read it", c.Setting, c.File, info.Mode().Perm()),
				"run `chmod 600` on it")
		}
	}
}

// learnName notes the name that goes with the API token's account, which the token itself has only as a UUID.
func (e *examination) learnName(id, name string) {
	if id == e.apiToken.AccountID && id != "" {
		e.accountName = text.Safe(fmt.Sprintf("%.200s", name), e.secrets...)
	}
}

// nameAccounts puts each account's name before its UUID. One target that works
// names the account for another that fails.
func nameAccounts(examinations []*examination) {
	var replacements []string
	for _, e := range examinations {
		if id := e.apiToken.AccountID; e.accountName != "" {
			replacements = append(replacements, "account "+id, "account "+e.accountName+" ("+id+")")
		}
	}
	named := strings.NewReplacer(replacements...)
	for _, e := range examinations {
		for i := range e.checks {
			e.checks[i].Message = named.Replace(e.checks[i].Message)
		}
	}
}
