package hub

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
)

// serveDoctor checks the whole installation, or the hub and the named targets.
func (h *Hub) serveDoctor(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), budget.Doctor)
	defer cancel()
	settings, names := h.snapshot().config, r.URL.Query()["target"]
	if _, err := target.Choose(settings.Targets, names...); err != nil {
		listen.WriteJSON(w, http.StatusNotFound, fault.From(err))
		return
	}
	own := h.describeOwn(ctx)
	var targets []doctor.Target
	for _, spec := range settings.HubSpecs() {
		if names != nil && !slices.Contains(names, spec.Name) {
			continue
		}
		from, _ := h.engine.Sources.New(spec) // It succeeded when the settings were applied.
		secrets, _ := from.Secrets()          // The source's diagnosis reports a failure.
		if token, ok := jwt.ParseAPIToken(secrets.SubjectToken.Reveal()); ok {
			own = append(own, client.TargetStatus{Name: "the API token of " + spec.ID(), ExpiresAt: token.Expiry})
		}
		// The callers' tokens stay as they are.
		renew := func(ctx context.Context) (exchange.Token, error) { return from.Fetch(ctx, secrets) }
		targets = append(targets, doctor.Target{Spec: spec, Source: from, Renew: renew})
	}
	examined := doctor.Examine(ctx, settings, targets).Checks
	wall := doctor.ExamineWall(ctx, h.Cluster, settings.Hub, h.saved().Keeper.Trusted)
	checks := slices.Concat(examined[:1], h.checkOwn(ctx, own), wall, examined[1:])

	// The wall must hold before the hub gets any secret, so until then the lack of one is no failure.
	if settings.Hub.Keeper.Account != "" && h.saved().Keeper.TokenID == "" {
		for i, check := range checks {
			if check.Result == client.Fail && (check.Name == "keeper" || check.Name == source.SecretCheck) {
				checks[i].Result, checks[i].Code = client.Warn, ""
			}
		}
	}
	checks = append(checks, summarize(settings.Hub, checks)...)
	listen.WriteJSON(w, http.StatusOK, doctor.Extend(client.Report{Checks: checks})) // Extend sets OK.
}

// summarize repeats, for each grant and target, the first failure or else what the service made of the account.
func summarize(settings *config.Hub, checks []client.Check) (summary []client.Check) {
	verdicts := map[string]client.Check{}
	for _, check := range checks {
		isVerdict := check.Result == client.Fail || check.Name == "service" || check.Name == "vault-login"
		if isVerdict && verdicts[check.Target].Result != client.Fail {
			verdicts[check.Target] = check
		}
	}
	for _, grant := range settings.Policy.Grants() {
		for _, name := range grant.Targets {
			// A static target has one token, whatever the grant's account.
			if verdict := cmp.Or(verdicts[name+"/"+grant.Account], verdicts[name]); verdict.Name != "" {
				verdict.Message = strings.Replace(verdict.Target, "/", " as ", 1) + ": " + verdict.Message
				verdict.Target, verdict.Name, verdict.Hint = ownPrefix+"grants", text.Printable(grant.Name), ""
				summary = append(summary, verdict)
			}
		}
	}
	return summary
}

// checkOwn makes a check of each of the hub's own parts, and says which of all the parts expires next.
func (h *Hub) checkOwn(ctx context.Context, parts []client.TargetStatus) []client.Check {
	var d source.Diagnosis
	if err := h.settingsProblem(); err != nil {
		d.Fail("settings", err)
	}
	var next client.TargetStatus
	for _, part := range parts {
		name, isOwn := strings.CutPrefix(part.Name, ownPrefix)
		if part.LastError != nil {
			d.Fail(name, part.LastError)
		} else if isOwn {
			d.Pass(name, part.Identity)
		}
		if !part.ExpiresAt.IsZero() && (next.Name == "" || part.ExpiresAt.Before(next.ExpiresAt)) {
			next = part
		}
	}
	if next.Name != "" {
		d.Pass("expires-next", next.Name+" on "+next.ExpiresAt.Format(time.DateOnly))
	}
	if lacking := h.publishCA(ctx); lacking != nil {
		d.Warn("authority",
			"the hub cannot write its CA to ConfigMap "+signing.ConfigMap+" in "+text.Brief(lacking),
			"give the namespace an entry in the chart's roots, or copy the CA there yourself")
	}
	return d.Checks
}
