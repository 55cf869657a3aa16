package signing

import (
	"time"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
)

// IsDue reports whether Rotate would add a key.
func IsDue(d state.Document, settings *config.Hub) bool {
	return !time.Now().Before(Keys(d.SigningKeys).NextRotation()) ||
		settings.CertFile == "" && Authorities(d.Authorities).Find(settings.Host(), Overlap).Host == ""
}

// Rotate adds the keys that are due. The signing keys rotate even while no target is signed,
// so that a first one works at once.
func Rotate(d *state.Document, settings *config.Hub) (err error) {
	if d.SigningKeys, err = Keys(d.SigningKeys).Rotated(); err == nil && settings.CertFile == "" {
		d.Authorities, err = Authorities(d.Authorities).Rotated(settings.Host())
	}
	return err
}
