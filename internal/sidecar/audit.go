package sidecar

import (
	"context"
	"log/slog"
	"sync"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/server"
)

// An audit logs the first time that each caller gets each token of a target.
type audit struct {
	mu sync.Mutex
	// The token before the current one is remembered too, for callers that a renewal overtook.
	current, previous delivered
}

type delivered struct {
	token   exchange.Secret
	callers map[server.Caller]bool
}

func (a *audit) record(log *slog.Logger, token exchange.Token, caller server.Caller) {
	if !a.isFirst(token.Value, caller) {
		return
	}
	fields := []slog.Attr{slog.Bool("audit", true), slog.String("via", caller.Via)}
	if caller.UID >= 0 {
		fields = append(fields, slog.Int("uid", caller.UID))
	}
	log.LogAttrs(context.Background(), slog.LevelInfo, "token served", append(fields, slog.String("jti", token.Claims.ID))...)
}

func (a *audit) isFirst(token exchange.Secret, caller server.Caller) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	var callers map[server.Caller]bool
	switch token.Reveal() {
	case a.current.token.Reveal():
		callers = a.current.callers
	case a.previous.token.Reveal():
		callers = a.previous.callers
	default:
		callers = map[server.Caller]bool{}
		a.previous, a.current = a.current, delivered{token, callers}
	}
	first := !callers[caller]
	callers[caller] = true
	return first
}
