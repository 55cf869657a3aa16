package source

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

const maxFileSize = 120 << 10

// Read returns the token that c names, read anew.
func Read(c target.Secret) (exchange.Secret, error) {
	content, err := readText(c)
	token := clean(content)
	if err == nil && !text.IsToken(token) {
		problem := "holds more than a token: spaces, several lines or non-ASCII characters"
		if token == "" {
			problem = "is empty"
		}
		return exchange.Secret{}, rejected(c, problem, "put only the token itself in it, on one line")
	}
	return exchange.NewSecret(token), err
}

func readText(c target.Secret) (string, error) {
	if c.File == "" {
		return strings.TrimSpace(text.Decode([]byte(c.Value.Reveal()))), nil
	}
	if info, err := os.Stat(c.File); err == nil && !info.Mode().IsRegular() {
		return "", rejected(c, "is not a regular file",
			"name the file that holds the token; to pass on a program's output, use "+target.SubjectTokenVariable)
	}
	content, err := files.ReadLimited(c.File, maxFileSize)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", rejected(c, "does not exist",
			"create it with the token inside; in a pod, check the Secret's name and key; "+
				"in a CI job, check that the secret's variable is not empty")
	case errors.Is(err, fs.ErrPermission):
		return "", rejected(c, fmt.Sprintf("is not readable by uid %d", os.Geteuid()),
			"change its owner or mode; in a pod without fsGroup, give the Secret volume defaultMode 0444")
	case err != nil:
		return "", rejected(c, "cannot be read: "+err.Error(),
			files.Cure(err, "name a file that holds only the token"))
	}
	return strings.TrimSpace(text.Decode(content)), nil
}

// describe names a secret in messages.
func describe(c target.Secret) string { return strings.TrimSpace(c.Setting + " " + c.File) }

func rejected(c target.Secret, problem, cure string) error {
	return fault.New(fault.CredentialRejected, text.Safe(describe(c)+" "+problem), cure)
}

// clean undoes what copying and templating do to a token.
func clean(content string) string {
	token := unwrap(content)
	// A Secret's value is often encoded once too often. An opaque token may be
	// base64 by nature, so decode only when the result is plainly a token.
	if decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(token), "")); err == nil {
		if inner := unwrap(text.Decode(decoded)); isRecognisable(inner) {
			return inner
		}
	}
	return token
}

// kanidmBanner comes before the token in the output of `kanidm service-account api-token generate`.
const kanidmBanner = "Success: This token will only be displayed ONCE"

func unwrap(s string) string {
	const wrapping = " \t\r\n\"'`“”‘’\u00a0\u200b"
	s = strings.Trim(s, wrapping)
	for _, prefix := range []string{kanidmBanner, "authorization:", "bearer ", "token "} {
		if len(s) > len(prefix) && strings.EqualFold(s[:len(prefix)], prefix) {
			s = strings.Trim(s[len(prefix):], wrapping)
		}
	}
	return s
}

func isRecognisable(token string) bool {
	const forgejoTokenLength = 40
	_, _, isJWS := jwt.Split(token)
	return isJWS || len(token) == forgejoTokenLength && text.LooksLikeToken(token)
}

// Reveal lists each secret as it was saved and as it is sent, so that both can be
// kept from a child process. It leaves out those that cannot be read.
func Reveal(credentials []target.Secret) []string {
	var secrets []string
	for _, c := range credentials {
		if content, err := readText(c); err == nil {
			secrets = append(secrets, content, clean(content))
		}
	}
	return text.Unique(secrets)
}
