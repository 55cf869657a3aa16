package engine

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	"github.com/tokenbroker/tokenbroker/broker"
	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/renewal"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// With no daemon a person is at the keyboard, mending the cause and trying again.
const longestPause = 5 * time.Second

// renewOnDisk makes an attempt whatever the back-off, and returns its error.
func (t *entry) renewOnDisk(ctx context.Context) error {
	if err := t.openCache(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, budget.Wait)
	defer cancel()
	seen := t.cache.State()
	seen.Earliest = time.Time{}
	return cmp.Or(t.cache.Attempt(ctx, seen, false), t.cache.state.Err)
}

// A cache keeps a target's state in one file: a MAC, a line break and a record in
// JSON. The MAC's key comes from the settings and the secrets, so damage, other
// settings and another account all read as an empty cache.
type cache struct {
	// path is empty for a credential that is a file already.
	path  string
	key   []byte
	fetch broker.Source
	// state also serves when the file cannot be written, as on a read-only disk.
	state renewal.State
}

// A record is a renewal.State in a form that survives JSON.
type record struct {
	Token               string
	IssuedAt, ExpiresAt time.Time
	Claims              exchange.Claims
	Failure             *exchange.Error
	renewal.Schedule
}

// format changes whenever record does. An older file then reads as empty, at the cost of one exchange.
const format = "3"

// openCache reads the secrets, which decide what the cache is good for. It serves one call at a time.
func (t *entry) openCache() error {
	secrets, err := t.source.Secrets()
	c := cmp.Or(t.cache, &cache{})
	t.cache, c.key = c, fmt.Append(nil, format, t.fingerprint, source.Digest(secrets, nil), t.Credential.Issuer.Roots())
	c.fetch = func(ctx context.Context) (exchange.Token, error) {
		if resumable, ok := t.source.(source.Resumable); ok {
			resumable.Resume(c.state.Token, secrets)
		}
		return t.source.Fetch(ctx, secrets)
	}
	if t.source.IsIssued() {
		c.path = filepath.Join(files.Dir(t.engine.Config.Dir).Cache(), t.Name+"-"+t.fingerprint)
	}
	return err
}

// State implements renewal.Holder.
func (c *cache) State() renewal.State {
	if stored := c.decode(files.ReadPrivate(c.path)); stored.Attempts > c.state.Attempts {
		c.state = stored
	}
	return c.state
}

// Attempt implements renewal.Holder. A lock keeps it to one process at a time.
func (c *cache) Attempt(ctx context.Context, seen renewal.State, optional bool) error {
	if err := sleepUntil(ctx, seen.Earliest); err != nil {
		return err
	}
	unlock, lockErr := c.lock(ctx, optional)
	if lockErr == nil {
		defer unlock()
	}
	if c.State().Attempts != seen.Attempts {
		return nil
	} else if errors.Is(lockErr, files.ErrLocked) {
		return fault.New(client.IssuerUnavailable, "another tokenbroker process holds "+c.path+".lock: it is waiting for the issuer, or has been stopped",
			"try again; if that fails too, resume or end that process")
	}
	token, err := c.fetch(renewal.WithNeed(ctx, seen.Need))
	c.state.Record(token, err, rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())))
	if soon := time.Now().Add(longestPause); c.state.Earliest.After(soon) && (err == nil || fault.From(err).RetryAfter == 0) {
		c.state.Earliest = soon
	}
	// Any other error of the lock means that there is no place for a cache, which costs only exchanges.
	if lockErr == nil && !errors.Is(ctx.Err(), context.Canceled) {
		_ = files.Write(c.path, c.encode(c.state))
	}
	return nil
}

func (c *cache) lock(ctx context.Context, optional bool) (unlock func(), err error) {
	if c.path == "" || files.MakePrivateDir(filepath.Dir(c.path)) != nil {
		return nil, fs.ErrNotExist
	} else if optional {
		return files.TryLock(c.path + ".lock")
	}
	return files.Lock(ctx, c.path+".lock")
}

func (c *cache) mac(content []byte) []byte {
	mac := hmac.New(sha256.New, c.key)
	mac.Write(content)
	return hex.AppendEncode(nil, mac.Sum(nil))
}

func (c *cache) encode(s renewal.State) []byte {
	e := record{Token: s.Token.Value.Reveal(), IssuedAt: s.Token.IssuedAt, ExpiresAt: s.Token.ExpiresAt, Claims: s.Token.Claims, Schedule: s.Schedule}
	if s.Err != nil {
		e.Failure = fault.From(s.Err)
	}
	content, _ := json.Marshal(e)
	return slices.Concat(c.mac(content), []byte("\n"), content)
}

func (c *cache) decode(file []byte) (s renewal.State) {
	mac, content, _ := bytes.Cut(file, []byte("\n"))
	var e record
	// A record from the future means that the clock was set back, so its age is unknown.
	if !hmac.Equal(mac, c.mac(content)) || json.Unmarshal(content, &e) != nil || time.Now().Before(e.LastAttempt) {
		return s
	}
	if s.Schedule = e.Schedule; e.Token != "" {
		s.Token = exchange.Token{Value: exchange.NewSecret(e.Token), IssuedAt: e.IssuedAt, ExpiresAt: e.ExpiresAt, Claims: e.Claims}
	}
	if e.Failure != nil {
		s.Err = e.Failure
	}
	return s
}
