package sidecar

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"encoding/pem"
	"net"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/providers"
)

const (
	keyPrefix = "tbk_"
	// 26 characters of rand.Text are 128 bits.
	minKeyLength = len(keyPrefix) + 26
)

// A proxyIdentity is what running clients hold on to, and so what a restart must keep.
type proxyIdentity struct {
	Key string
	// Certificate is nil for a proxy without TLS. CA is the same for clients to trust.
	Certificate *tls.Certificate
	CA          []byte
	// Files is what the caller must write for loadIdentity to find next time.
	Files map[string][]byte
}

// loadIdentity returns what an earlier broker left in dir, and makes anew
// whatever is missing or damaged.
func loadIdentity(dir files.Dir, target target.Spec) (proxyIdentity, error) {
	keyPath, tlsPath := dir.Proxy(target.Name, ".key"), dir.Proxy(target.Name, ".pem")
	key := string(files.ReadPrivate(keyPath))
	if !strings.HasPrefix(key, keyPrefix) || len(key) < minKeyLength || !text.IsToken(key) {
		key = keyPrefix + rand.Text()
	}
	identity := proxyIdentity{Key: key, Files: map[string][]byte{keyPath: []byte(key)}}
	if !providers.Get(target.Provider).NeedsTLS {
		return identity, nil
	}

	host, _, _ := net.SplitHostPort(cmp.Or(target.ProxyAddr, "127.0.0.1:0"))
	bundle := files.ReadPrivate(tlsPath)
	pair, err := tls.X509KeyPair(bundle, bundle)
	const spareLife = 30 * 24 * time.Hour
	if err != nil || pair.Leaf.VerifyHostname(host) != nil || time.Until(pair.Leaf.NotAfter) < spareLife || time.Now().Before(pair.Leaf.NotBefore) {
		certPEM, keyPEM, err := selfsigned.Issue(selfsigned.Server("tokenbroker proxy for "+target.Name, append(selfsigned.Loopback, host)...), nil)
		if err != nil {
			return proxyIdentity{}, err
		}
		bundle = append(certPEM, keyPEM...)
		if pair, err = tls.X509KeyPair(bundle, bundle); err != nil {
			return proxyIdentity{}, err
		}
	}
	identity.Files[tlsPath] = bundle
	identity.Certificate = &pair
	identity.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Leaf.Raw})
	return identity, nil
}
