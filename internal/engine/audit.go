package engine

import (
	"context"
	"log/slog"

	"github.com/tokenbroker/tokenbroker/exchange"
)

// A Caller is who got a token, and for what use.
type Caller struct {
	// UID is -1 when it is unknown.
	UID int
	Via string
}

// Audit logs the first time that each caller gets each token of a target.
func (e *Engine) Audit(name string, token exchange.Token, caller Caller) {
	t, err := e.find(name)
	if err != nil {
		return
	}
	t.mu.Lock()
	if t.served == nil {
		t.served = map[Caller][2]exchange.Secret{}
	}
	// The token before the latest is remembered too, for callers that a renewal overtook.
	last := t.served[caller]
	first := token.Value.Reveal() != last[0].Reveal() && token.Value.Reveal() != last[1].Reveal()
	if first {
		t.served[caller] = [2]exchange.Secret{token.Value, last[0]}
	}
	t.mu.Unlock()
	if !first {
		return
	}
	fields := []slog.Attr{slog.Bool("audit", true), slog.String("via", caller.Via)}
	if caller.UID >= 0 {
		fields = append(fields, slog.Int("uid", caller.UID))
	}
	t.log.LogAttrs(context.Background(), slog.LevelInfo, "token served", append(fields, slog.String("jti", token.Claims.ID))...)
}
