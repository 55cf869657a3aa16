package proxy

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// check refuses a request that the proxy sends on for no caller.
func (p *Proxy) check(r *http.Request) *fault.Error {
	switch {
	// TRACE echoes the credential, and CONNECT would make this an open tunnel.
	case slices.Contains([]string{http.MethodConnect, http.MethodTrace, "TRACK"}, strings.ToUpper(r.Method)):
		return fault.New(badMethod, "the proxy serves neither CONNECT nor TRACE",
			"use its address as the service's URL, not as an HTTP proxy")
	case escapesPrefix(r.URL.Path):
		return fault.Usage("the path climbs out of the target's url", "remove .. from it")
	// Dropping these would run the request as someone other than was meant.
	case impersonates(r.Header), p.provider.ServesGit(p.spec.URL) && namesAnotherUser(r.URL.RawQuery):
		return fault.New(Forbidden, "the proxy does not pass on impersonation, sudo, or a token in the query",
			"drop --as, sudo or that token, or give the other identity a target of its own")
	}
	return nil
}

// escapesPrefix looks for ".." in every form that a server behind us may read as one:
// encoded again, between backslashes, or followed by ";parameters".
func escapesPrefix(path string) bool {
	const maxEncodings = 4
	if !strings.HasPrefix(path, "/") {
		return true
	}
	for range maxEncodings {
		for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' }) {
			if name, _, _ := strings.Cut(segment, ";"); name == ".." {
				return true
			}
		}
		decoded := unescape(path)
		if decoded == path {
			return false
		}
		path = decoded
	}
	return true
}

var percentEscape = regexp.MustCompile(`%[[:xdigit:]]{2}`)

// unescape decodes what it can, so that one stray % hides nothing after it.
func unescape(path string) string {
	return percentEscape.ReplaceAllStringFunc(path, func(escape string) string {
		char, _ := url.PathUnescape(escape) // The pattern admits nothing malformed.
		return char
	})
}

func impersonates(header http.Header) bool {
	for name := range header {
		if name == "Sudo" || strings.HasPrefix(name, "Impersonate-") {
			return true
		}
	}
	return false
}

// namesAnotherUser reports whether a query or a form has a field that a forge prefers to the Authorization header.
func namesAnotherUser(fields string) bool {
	for field := range strings.SplitSeq(strings.ReplaceAll(fields, ";", "&"), "&") {
		name, value, _ := strings.Cut(field, "=")
		if value != "" && slices.Contains([]string{"sudo", "token", "access_token"}, unescape(name)) {
			return true
		}
	}
	return false
}
