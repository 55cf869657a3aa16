package proxy

import (
	"net/http"
	"net/url"
	"strings"
)

// guard decides before anything is sent upstream.
func (p *Proxy) guard(r *http.Request) *Refusal {
	switch {
	// TRACE echoes the credential, and CONNECT would make this an open tunnel.
	case strings.EqualFold(r.Method, http.MethodConnect), strings.EqualFold(r.Method, http.MethodTrace), strings.EqualFold(r.Method, "TRACK"):
		return &Refusal{http.StatusMethodNotAllowed, grpcUnimplemented, "forbidden", "the proxy serves neither CONNECT nor TRACE",
			"use its address as the service's URL, not as an HTTP proxy"}
	case escapesPrefix(r.URL.Path):
		return &Refusal{http.StatusBadRequest, grpcInvalidArgument, "bad_request", "the path climbs out of the target's url", "remove .. from it"}
	// Dropping the headers would run the request as someone other than was meant.
	case impersonates(r.Header):
		return Forbidden("the proxy does not pass on impersonation", "drop --as, or give the other identity a target of its own")
	}
	return p.config.Authenticate(r)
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

// unescape decodes what it can, so that one stray % hides nothing after it.
func unescape(path string) string {
	if !strings.Contains(path, "%") {
		return path
	}
	var decoded strings.Builder
	for i := 0; i < len(path); i++ {
		if char, err := url.PathUnescape(path[i:min(i+3, len(path))]); path[i] == '%' && err == nil {
			decoded.WriteString(char)
			i += 2
		} else {
			decoded.WriteByte(path[i])
		}
	}
	return decoded.String()
}

func impersonates(header http.Header) bool {
	for name := range header {
		if strings.HasPrefix(name, "Impersonate-") {
			return true
		}
	}
	return false
}
