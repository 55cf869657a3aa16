package engine

import (
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// Status describes every target.
func (e *Engine) Status() (all []client.TargetStatus) {
	for _, t := range e.all() {
		state := t.renewer.State()
		token := state.Token
		delivered := source.Deliver(token)
		apiToken, _ := t.apiToken()
		status := client.TargetStatus{
			Name: t.ID(), Provider: t.Provider, State: "starting",
			Identity: identity(token), Groups: token.Claims.Groups, ClockSkew: int64(token.ClockSkew.Seconds()),
			ExpiresAt: delivered.ExpiresAt, ExpiresIn: delivered.ExpiresIn, APITokenExpiresAt: apiToken.Expiry,
			LastError: state.LastErr, LastErrorAt: state.LastErrAt.UTC().Truncate(time.Second),
		}
		switch hasToken := delivered.Token != ""; {
		case hasToken && state.Err == nil:
			status.State = "ok"
		case hasToken:
			status.State = "degraded"
		case state.Err != nil:
			status.State = "failing"
		case e.OnDemand:
			status.State = "idle"
		}
		if t.IsIssued() {
			status.NextRenewal = state.NextAttempt.UTC().Truncate(time.Second)
		}
		all = append(all, status)
	}
	return all
}
