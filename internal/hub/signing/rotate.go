package signing

import (
	"crypto/tls"
	"crypto/x509"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
)

// Rotate adds the keys that are due. After an error, d must not be saved.
func Rotate(d *state.Document, settings *config.Hub) error {
	// The signing keys rotate even while no target is signed, so that a first one works at once.
	// However late a new one comes, it waits a whole period to sign.
	if !time.Now().Before(NextRotation(*d)) {
		key, err := newKey(selfsigned.Server("tokenbroker signing key"), "")
		if err != nil {
			return err
		}
		d.SigningKeys = append(d.SigningKeys[max(0, len(d.SigningKeys)+1-keptKeys):], key)
	}
	if settings.CertFile != "" || FindAuthority(*d, settings.Host(), Overlap).Host != "" {
		return nil
	}
	// No authority is ever dropped: a replica's clock may be wrong, and replicas
	// do not learn of a new hub.url at the same moment.
	ca, err := newKey(authorityFor(settings.Host()), settings.Host())
	d.Authorities = append(d.Authorities, ca)
	return err
}

func newKey(template *x509.Certificate, host string) (state.Key, error) {
	cert, key, err := selfsigned.Issue(template, nil)
	return state.Key{
		Private: state.NewSecret(string(key)), Certificate: string(cert), Host: host, Created: time.Now(),
	}, err
}

func parse(key state.Key) (tls.Certificate, error) {
	pair, err := tls.X509KeyPair([]byte(key.Certificate), []byte(key.Private.Reveal()))
	if err != nil {
		err = state.ErrDamaged
	}
	return pair, err
}

// isFromTheFuture reports whether a fast clock has dated the key.
func isFromTheFuture(key state.Key) bool { return time.Until(key.Created) >= 12*time.Hour }
