package node

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// An Authority is a CA.
type Authority struct {
	// Certificate is the PEM text to trust.
	Certificate []byte

	parsed *x509.Certificate
	key    *ecdsa.PrivateKey
}

// PublicCA plays a public one: the node and the images trust it, and it vouches for the published sites.
var PublicCA = sync.OnceValue(func() *Authority { return NewAuthority("public test CA") })

// NewAuthority makes a CA that nothing trusts yet.
func NewAuthority(name string) *Authority {
	template, key := newCertificate(name)
	template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
	der := testkit.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	return &Authority{pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), testkit.Must(x509.ParseCertificate(der)), key}
}

// Issue returns a PEM certificate and key for some host names and IP addresses, good for a server or a client.
func (a *Authority) Issue(names ...string) (certificate, key []byte) {
	template, private := newCertificate(names[0])
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	for _, name := range names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	der := testkit.Must(x509.CreateCertificate(rand.Reader, template, a.parsed, private.Public(), a.key))
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: testkit.Must(x509.MarshalPKCS8PrivateKey(private))})
}

func newCertificate(name string) (*x509.Certificate, *ecdsa.PrivateKey) {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(0, 0, 30),
	}, testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
}
