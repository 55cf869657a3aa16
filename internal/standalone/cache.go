package standalone

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"path/filepath"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// An entry is the last token and the last failure of one target.
type entry struct {
	Token               string
	IssuedAt, ExpiresAt time.Time
	Failure             *exchange.Error
	Failures            int
	WrittenAt           time.Time
	NextAttempt         time.Time
}

func (e *entry) token() exchange.Token {
	if e.Token == "" {
		return exchange.Token{}
	}
	return exchange.Token{Value: exchange.NewSecret(e.Token), IssuedAt: e.IssuedAt, ExpiresAt: e.ExpiresAt}
}

// A cache is one file: a MAC, a line break and the entry as JSON. The MAC's key
// comes from the settings and the secrets, so damage, other settings and another
// account all read as an empty cache.
type cache struct {
	path string
	key  []byte
}

// format changes whenever entry does. An older file then reads as empty, at the cost of one exchange.
const format = "1"

func openCache(c *config.Config, target config.Target, secrets exchange.Credentials) cache {
	fingerprint, digest := target.Fingerprint(), source.Digest(secrets)
	return cache{
		path: filepath.Join(files.Dir(c.Dir).Cache(), target.Name+"-"+fingerprint),
		key:  bytes.Join([][]byte{[]byte(format), []byte(fingerprint), digest[:], c.IssuerCA}, []byte{0}),
	}
}

func (c cache) mac(content []byte) []byte {
	mac := hmac.New(sha256.New, c.key)
	mac.Write(content)
	return hex.AppendEncode(nil, mac.Sum(nil))
}

func (c cache) read() *entry { return c.decode(files.ReadPrivate(c.path)) }

func (c cache) decode(file []byte) *entry {
	mac, content, _ := bytes.Cut(file, []byte("\n"))
	var e entry
	// An entry from the future means that the clock was set back, so its age is unknown.
	if !hmac.Equal(mac, c.mac(content)) || json.Unmarshal(content, &e) != nil || time.Now().Before(e.WrittenAt) {
		return &entry{}
	}
	return &e
}

// write ignores errors: the caller has its token either way.
func (c cache) write(e *entry) {
	content, _ := json.Marshal(e)
	_ = files.Write(c.path, bytes.Join([][]byte{c.mac(content), content}, []byte("\n")))
}

func (c cache) lock(ctx context.Context, wait time.Duration) (unlock func(), err error) {
	if err := files.MakePrivateDir(filepath.Dir(c.path)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return files.Lock(ctx, c.path+".lock")
}
