// Package transport is how tokenbroker reaches other servers: verified TLS,
// the proxy named by HTTPS_PROXY, bounded set-up, and no redirect of a credential.
package transport

import (
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"strings"
	"syscall"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// Explain turns a failed request into its cause and its cure. caSetting names
// the setting that adds roots for this server.
func Explain(err error, caSetting string) (cause, hint string) {
	if urlErr, ok := errors.AsType[*url.Error](err); ok {
		err = urlErr.Err
	}
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return "this process cannot open another connection: too many open files", files.Cure(err, "")
	}
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok {
		return "cannot resolve " + dnsErr.Name + ": " + dnsErr.Err, "check the host name and this machine's DNS"
	}
	if certErr, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its TLS certificate is not trusted: " + certErr.Err.Error(),
			"if a private CA signed it, put that CA's PEM file in " + caSetting + "; else check the host name and " +
				"this machine's clock; a tunnel needs tls_server_name for a target, and issuer_address for the issuer"
	}
	// A server that wants a client certificate says so with an alert, which package tls gives no type of its own.
	if remote, ok := errors.AsType[*net.OpError](err); ok && remote.Op == "remote error" {
		prefix := strings.TrimSuffix(caSetting, "ca_file")
		return "it broke off the TLS handshake: " + remote.Err.Error(),
			"if it wants a client certificate, put a current one that it trusts in " +
				prefix + "client_cert_file and " + prefix + "client_key_file"
	}
	const checkNetwork = "check its address and port in the settings, that it is up, " +
		"and that HTTPS_PROXY, NO_PROXY and network policies let this machine reach it"
	if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return "no answer in time", checkNetwork
	}
	// net/http quotes the bytes of a malformed reply, which may echo the request.
	cause, _, _ = strings.Cut(err.Error(), `"`)
	return text.Safe(strings.TrimRight(cause, ": ")), checkNetwork
}
