package transport

import (
	"cmp"
	"crypto/tls"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// A Route says how to reach one server. Its files are read again when they change.
type Route struct {
	// CAFile, or else CA in PEM, holds roots that are trusted besides the system's.
	CAFile, CA string
	// ClientCertFile and ClientKeyFile are for a server that asks for a certificate.
	ClientCertFile, ClientKeyFile string
	// ServerName replaces the URL's host as the name that the server's certificate must have.
	ServerName string
	// Proxy is the URL of a proxy, in place of HTTPS_PROXY.
	Proxy string
	// Address is dialled in place of Host, with no proxy. Both are a host and a port.
	Host, Address string
	// Replicated means that several servers share the address, so a failed dial is worth repeating at once.
	Replicated bool
}

// Roots is the route's own roots in PEM, as they are now. A file that is broken
// for the moment, as in the middle of a rotation, yields what it last held.
func (r Route) Roots() string {
	if r.CAFile == "" {
		return r.CA
	}
	roots, _ := ReadRoots(r.CAFile)
	return roots
}

// ReadKeyPair reads a certificate and its key from PEM files.
func ReadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	certificate, certErr := files.ReadLimited(certFile, maxPEMSize)
	key, keyErr := files.ReadLimited(keyFile, maxPEMSize)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair([]byte(text.Decode(certificate)), []byte(text.Decode(key)))
}
