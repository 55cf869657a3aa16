package engine

import "github.com/tokenbroker/tokenbroker/exchange"

// A caller is who got a token, and for what use.
type caller struct {
	via string
	uid int
}

// Audit logs the first time that each caller gets each token of a target. A uid that is unknown is -1.
func (e *Engine) Audit(name string, token exchange.Token, via string, uid int) {
	t, err := e.find(name)
	if err != nil || !t.isFirstTime(caller{via, uid}, token.Value.Reveal()) {
		return
	}
	log := t.log.With("audit", true, "via", via)
	if uid >= 0 {
		log = log.With("uid", uid)
	}
	log.Info("token served", "jti", token.Claims.ID)
}

// isFirstTime also remembers the token before the latest, for callers that a renewal overtook.
func (t *entry) isFirstTime(who caller, token string) bool {
	t.auditing.Lock()
	defer t.auditing.Unlock()
	last := t.served[who]
	if token == last[0] || token == last[1] {
		return false
	}
	t.served[who] = [2]string{token, last[0]}
	return true
}
