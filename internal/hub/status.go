package hub

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/listen"
)

// ownPrefix starts the names of the hub's own parts. No target's name has a colon.
const ownPrefix = "hub:"

// openSocket answers status and doctor, for the hub's own user alone. It gives out no token,
// and the hub serves its callers without it.
func (h *Hub) openSocket() {
	if h.Dir == "" {
		return
	}
	var listener net.Listener
	err := files.MakePrivateDir(string(h.Dir))
	if err == nil {
		_ = os.Remove(h.Dir.Socket()) // An earlier hub may have left it.
		listener, err = listen.Socket(h.ctx, h.Dir.Socket(), -1)
	}
	if err != nil {
		h.Log.Warn("status and doctor cannot reach this hub", "error", err,
			"hint", "set dir to a folder that it can write to")
		return
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /v1/status", h.serveStatus)
	mux.HandleFunc("GET /v1/doctor", h.serveDoctor)
	gate := listen.NewGate(listen.Limits{Proven: 8})
	h.tasks.Go(func() error { return gate.Serve(h.ctx, &http.Server{Handler: mux}, listener, h.Log) })
}

func (h *Hub) serveStatus(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), budget.Call/2)
	defer cancel()
	listen.WriteJSON(w, http.StatusOK, client.Status{
		Version: h.Version, Ready: h.isReady(), Targets: append(h.describeOwn(ctx), h.engine.Status()...),
	})
}

// describeOwn describes the state, the keeper, the keys and the certificate, as far as the hub has them.
func (h *Hub) describeOwn(ctx context.Context) (parts []client.TargetStatus) {
	add := func(name, what string, expiry time.Time, err error) {
		part := client.TargetStatus{Name: ownPrefix + name, State: "ok", Identity: what}
		if err != nil {
			part.State, part.LastError, part.LastErrorAt = "failing", fault.From(err), time.Now()
		}
		if left := time.Until(expiry); left > 0 {
			part.ExpiresAt, part.ExpiresIn = expiry, int64(left/time.Second)
		}
		parts = append(parts, part)
	}
	settings, never := h.settings(), time.Time{}
	if h.state != nil {
		add("state", cmp.Or(settings.State.Secret, settings.State.Dir), never, h.refreshState(ctx))
		set, err := signing.PublicKeys(h.saved())
		add("signing-keys", fmt.Sprint(len(set.Keys), " published"), never, err)
	}
	if account := settings.Keeper.Account; account != "" {
		err := h.keeper.Diagnose(ctx)
		add("keeper", account, h.keeperExpiry(), err)
	}
	served := h.certificate.Load()
	add("certificate", cmp.Or(settings.CertFile, settings.Host()), served.Leaf.NotAfter, served.check(settings.Host()))
	if !served.authorityEnd.IsZero() {
		add("authority", settings.Host(), served.authorityEnd, nil)
	}
	return parts
}
