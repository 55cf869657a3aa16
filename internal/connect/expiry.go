package connect

import (
	"fmt"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// warnOfExpiry says once a day that the target's API token is about to expire,
// as a daemon does in its log. A file in the cache remembers when it last did.
func (a inProcess) warnOfExpiry(t target.Spec) {
	secret, _ := source.Read(t.Credential.Secret) // The call that needed it has reported any error.
	info, _ := jwt.ParseAPIToken(secret.Reveal())
	warned := files.Memo[bool]{Path: files.Dir(a.Config.Dir).Cached(fmt.Sprint("warned-", info.Expiry.Unix()))}
	// Without a cache the warning comes with every call, which is better than never.
	if info.ExpiresSoon() && a.warn != nil && !warned.SavedWithin(24*time.Hour) {
		warned.Save(true)
		a.warn(text.Safe(fmt.Sprintf("the API token %q expires within 14 days, at %s; %s",
			info.Label, info.Expiry.Format(time.RFC3339), jwt.ReplaceHint)))
	}
}
