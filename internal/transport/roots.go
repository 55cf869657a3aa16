package transport

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"sync"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

const maxPEMSize = 1 << 20

// What has been parsed is kept, since hundreds of targets may share one CA file.
var (
	parsing sync.Mutex
	caFiles = map[string]caFile{}
	// certPools are listed by the PEM that they add to the system's roots.
	certPools = map[string]*x509.CertPool{}
)

type caFile struct {
	info  os.FileInfo
	roots string
}

// ReadRoots returns only the certificates of a PEM file, because the result is shared
// with tools and the file may hold a private key too. It parses a file again only
// once that has changed. With an error it returns what the file last held.
func ReadRoots(path string) (string, error) {
	info, err := os.Stat(path)
	parsing.Lock()
	defer parsing.Unlock()
	last := caFiles[path]
	if err != nil || os.SameFile(info, last.info) &&
		info.ModTime().Equal(last.info.ModTime()) && info.Size() == last.info.Size() {
		return last.roots, err
	}
	content, err := files.ReadLimited(path, maxPEMSize)
	roots := Certificates(content)
	if err != nil || roots == "" {
		return last.roots, cmp.Or(err, errors.New("holds no certificate"))
	}
	delete(certPools, last.roots)
	caFiles[path] = caFile{info, roots}
	return roots, nil
}

// Certificates keeps the certificates of PEM text, and drops everything else.
func Certificates(content []byte) string {
	var certificates []byte
	for block, rest := pem.Decode([]byte(text.Decode(content))); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, EncodeCertificate(block.Bytes)...)
		}
	}
	return string(certificates)
}

// EncodeCertificate turns one certificate from DER into PEM.
func EncodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// Roots is the system's roots plus those in extraPEM. Nil means the system's alone.
// Callers share the result, and must not change it.
func Roots(extraPEM string) *x509.CertPool {
	parsing.Lock()
	defer parsing.Unlock()
	if extraPEM != "" && certPools[extraPEM] == nil {
		system, _ := x509.SystemCertPool() // A machine may have none.
		certPools[extraPEM] = cmp.Or(system, x509.NewCertPool())
		certPools[extraPEM].AppendCertsFromPEM([]byte(extraPEM))
	}
	return certPools[extraPEM]
}
