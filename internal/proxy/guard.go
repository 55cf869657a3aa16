package proxy

import (
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// guard decides before anything is sent upstream.
func (p *Proxy) guard(r *http.Request) *refusal {
	forbidden := func(message, hint string) *refusal {
		return &refusal{http.StatusForbidden, grpcPermissionDenied, "forbidden", message, hint}
	}
	switch {
	// TRACE echoes the credential, and CONNECT would make this an open tunnel.
	case strings.EqualFold(r.Method, http.MethodConnect), strings.EqualFold(r.Method, http.MethodTrace), strings.EqualFold(r.Method, "TRACK"):
		return &refusal{http.StatusMethodNotAllowed, grpcUnimplemented, "forbidden", "the proxy serves neither CONNECT nor TRACE",
			"use its address as the service's URL, not as an HTTP proxy"}
	// A page can reach loopback under its own host name, through DNS rebinding.
	case !p.isOwnHost(r.Host):
		return forbidden("the request names another host", "connect to "+p.URL())
	case r.Header["Origin"] != nil, r.Header["Sec-Fetch-Site"] != nil:
		return forbidden("the proxy does not serve browsers", "open the service's own address")
	case climbs(r.URL.Path):
		return &refusal{http.StatusBadRequest, grpcInvalidArgument, "bad_request", "the path climbs out of the target's url", "remove .. from it"}
	// Dropping the headers would run the request as someone other than was meant.
	case impersonates(r.Header):
		return forbidden("the proxy does not pass on impersonation", "drop --as, or give the other identity a target of its own")
	case subtle.ConstantTimeCompare([]byte(p.config.Target.Provider.Key(r)), []byte(p.config.Identity.Key)) != 1:
		return &refusal{http.StatusUnauthorized, grpcUnauthenticated, "invalid_key", "the proxy's key is missing or wrong",
			"send the output of `tokenbroker token " + p.config.Target.Name + "` as the token"}
	}
	return nil
}

func (p *Proxy) isOwnHost(authority string) bool {
	if authority == p.local.Host {
		return true
	}
	host, port, err := net.SplitHostPort(authority)
	return err == nil && port == p.local.Port() && transport.IsLoopback(host)
}

// climbs looks for ".." in every form that a server behind us may read as one:
// encoded again, between backslashes, or followed by ";parameters".
func climbs(path string) bool {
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
