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

// ErrNoCertificate means that a CA file can be read, and holds no certificate.
var ErrNoCertificate = errors.New("holds no certificate")

// known keeps what has been parsed, since hundreds of targets may share one CA file.
var known = struct {
	sync.Mutex
	files map[string]caFile
	pools map[string]*x509.CertPool
}{files: map[string]caFile{}, pools: map[string]*x509.CertPool{}}

type caFile struct {
	info  os.FileInfo
	roots string
	err   error
}

// ReadRoots returns only the certificates of a PEM file, because the result is shared
// with tools and the file may hold a private key too. It parses a file again only
// once that has changed. With an error it returns what the file last held.
func ReadRoots(path string) (string, error) {
	info, err := os.Stat(path)
	known.Lock()
	defer known.Unlock()
	file := known.files[path]
	if err != nil {
		return file.roots, err
	}
	if file.info != nil && os.SameFile(info, file.info) && info.ModTime().Equal(file.info.ModTime()) && info.Size() == file.info.Size() {
		return file.roots, file.err
	}
	content, err := files.ReadLimited(path, maxPEMSize)
	if err != nil {
		return file.roots, err
	}
	file.info, file.err = info, ErrNoCertificate
	if roots := Certificates(content); roots != "" {
		delete(known.pools, file.roots)
		file.roots, file.err = roots, nil
	}
	known.files[path] = file
	return file.roots, file.err
}

// Certificates keeps the certificates of PEM text, and drops everything else.
func Certificates(content []byte) string {
	var certificates []byte
	for block, rest := pem.Decode([]byte(text.Decode(content))); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: block.Bytes})...)
		}
	}
	return string(certificates)
}

// Roots is the system's roots plus those in extraPEM. Nil means the system's alone.
// Callers share the result, and must not change it.
func Roots(extraPEM string) *x509.CertPool {
	known.Lock()
	defer known.Unlock()
	if extraPEM != "" && known.pools[extraPEM] == nil {
		system, _ := x509.SystemCertPool() // A machine may have none.
		known.pools[extraPEM] = cmp.Or(system, x509.NewCertPool())
		known.pools[extraPEM].AppendCertsFromPEM([]byte(extraPEM))
	}
	return known.pools[extraPEM]
}
