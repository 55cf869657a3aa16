package hub_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A setup makes brokers for the target argocd, which either hold the API token or ask the hub.
type setup struct {
	*world
	withHub bool
	// kind is the target's setting token.
	kind string
}

type caller struct {
	*engine.Engine
	t *testing.T
}

func (s setup) settings() *config.Config {
	environ := s.Kanidm.Environ("TARGETS=argocd", "TARGET_ARGOCD_TOKEN="+s.kind)
	if s.withHub {
		environ = []string{
			"TOKENBROKER_ISSUER_KIND=hub", "TOKENBROKER_ISSUER_URL=" + s.URL, "TOKENBROKER_TARGETS=argocd",
			"TOKENBROKER_SUBJECT_TOKEN=" + s.JobToken(), "TOKENBROKER_DIR=" + s.Kanidm.Dir,
		}
	}
	return testkit.Must(testkit.Must(config.Read(config.Sources{Environ: environ})).Check())
}

// sidecar runs until the test ends.
func (s setup) sidecar() caller {
	e := testkit.Must(engine.New(engine.Options{
		Config: s.settings(), Log: slog.New(slog.DiscardHandler), Sources: &source.Factory{Transport: s.world},
	}))
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan bool)
	go func() { e.Run(ctx); close(done) }()
	s.t.Cleanup(func() { stop(); <-done; time.Sleep(time.Minute) })
	return caller{e, s.t}
}

// command has no daemon, and shares a cache on disk with the others.
func (s setup) command() caller {
	e := testkit.Must(engine.New(engine.Options{
		Config: s.settings(), Log: slog.New(slog.DiscardHandler), Sources: &source.Factory{Transport: s.world},
		OnDisk: true,
	}))
	return caller{e, s.t}
}

func (c caller) token(minTTL time.Duration) exchange.Token {
	c.t.Helper()
	token, err := c.Token(context.Background(), "argocd", minTTL)
	testkit.Check(c.t, err)
	if _, expiry := jwt.Times(token.Value.Reveal()); time.Until(expiry) < minTTL-time.Second {
		c.t.Errorf("the token has %s left, and %s was asked", time.Until(expiry), minTTL)
	}
	return token
}

func (c caller) wantFailure(minTTL time.Duration, code fault.Code, words string) {
	c.t.Helper()
	start := time.Now()
	_, err := c.Token(context.Background(), "argocd", minTTL)
	if !fault.Is(err, code) || !strings.Contains(err.Error(), words) || time.Since(start) > 10*time.Second {
		c.t.Errorf("got %v after %s, want %s with %q", err, time.Since(start), code, words)
	}
}

// parityCases hold with a hub and without one. Where another broker has run before, the hub has its token still.
var parityCases = map[string]func(setup){
	"a token verifies": func(s setup) {
		_, err := s.Kanidm.Verify("argocd", s.sidecar().token(0).Value.Reveal())
		testkit.Check(s.t, err)
	},
	"a new broker meets a minimum that an older token would not": func(s setup) {
		first := s.sidecar()
		first.token(0)
		time.Sleep(350 * time.Second)
		s.sidecar().token(10 * time.Minute)
		first.token(10 * time.Minute)
	},
	"a command with no daemon meets such a minimum too": func(s setup) {
		s.sidecar().token(0)
		for range 2 {
			time.Sleep(350 * time.Second)
			s.command().token(10 * time.Minute)
		}
	},
	"a minimum past the lifetime names the true one, and harms no other caller": func(s setup) {
		s.sidecar().token(0)
		time.Sleep(5 * time.Minute)
		second := s.sidecar()
		second.wantFailure(time.Hour, fault.BadRequest, "they last 14m59s")
		second.token(0)
	},
	"a token that the service refuses is replaced": func(s setup) {
		c := s.sidecar()
		refused := c.token(0)
		time.Sleep(time.Minute)
		next, err := c.Replacement(context.Background(), "argocd", refused)
		if err != nil || next.Value.Reveal() == refused.Value.Reveal() {
			s.t.Errorf("got the same token, and the error %v", err)
		}
		if s.sidecar().token(0).Value.Reveal() == refused.Value.Reveal() {
			s.t.Error("the next broker got the refused token")
		}
	},
	"an access token is renewed within four minutes": func(s setup) {
		s.edit("argocd: {", "argocd: {token: access, ")
		s.kind = "access"
		s.sidecar().token(0)
		time.Sleep(3 * time.Minute)
		c := s.sidecar()
		for range 1800 {
			if issued, _ := jwt.Times(c.token(0).Value.Reveal()); time.Since(issued) > 4*time.Minute {
				s.t.Fatalf("a token was %s old", time.Since(issued))
			}
			time.Sleep(time.Second)
		}
	},
	"a token outlasts an outage of the issuer": func(s setup) {
		c := s.sidecar()
		c.token(0)
		s.Kanidm.Intercept(testkit.On("", testkit.Hang))
		time.Sleep(13 * time.Minute)
		c.token(0)
		time.Sleep(2 * time.Minute)
		c.wantFailure(0, fault.IssuerUnavailable, "")
		s.Kanidm.Intercept(nil)
		time.Sleep(time.Minute)
		c.token(0)
	},
	"a revoked API token is named": func(s setup) {
		s.Kanidm.Revoke(s.Kanidm.APIToken)
		s.sidecar().wantFailure(0, fault.CredentialRejected, "Kanidm refused the API token")
	},
}

func TestAHubChangesNothingForACaller(t *testing.T) {
	for name, fault := range mishaps {
		// Without a hub the first of these requests goes to Kanidm, and with one to the hub.
		parityCases[name+" at the first token endpoint is no cause"] = func(s setup) {
			s.strike("/token", fault)
			s.sidecar().token(0)
		}
	}
	prepare := func(site *hubtest.Site) { site.Jobs.SetLifetime(2 * time.Hour) }
	for name, test := range parityCases {
		for way, withHub := range map[string]bool{"without a hub": false, "with a hub": true} {
			t.Run(name+"/"+way, func(t *testing.T) {
				t.Parallel()
				inWorld(t, prepare, func(w *world) { test(setup{w, withHub, "id"}) })
			})
		}
	}
}

func TestAServiceThatRefusesEveryTokenDoesNotWearOutTheIssuer(t *testing.T) {
	t.Parallel()
	inWorld(t, func(site *hubtest.Site) { site.Jobs.SetLifetime(2 * time.Hour) }, func(w *world) {
		c := setup{world: w, withHub: true}.sidecar()
		for start := time.Now(); time.Since(start) < time.Hour; time.Sleep(15 * time.Second) {
			_, err := c.Replacement(context.Background(), "argocd", c.token(0))
			testkit.Check(w.t, err)
		}
		if exchanges := w.Kanidm.Exchanges("argocd"); exchanges < 12 || exchanges > 16 {
			w.t.Errorf("%d exchanges in an hour, want the first, three replacements, and one in five minutes", exchanges)
		}
	})
}

func TestOneFaultOfAJobsTokenServiceIsNoCause(t *testing.T) {
	for name, fault := range mishaps {
		t.Run(name, func(t *testing.T) {
			inWorld(t, nil, func(w *world) {
				for _, variable := range w.Jobs.Environ(devissuer.PushJob()) {
					name, value, _ := strings.Cut(variable, "=")
					t.Setenv(name, value)
				}
				environ := []string{
					"TOKENBROKER_ISSUER_KIND=hub", "TOKENBROKER_ISSUER_URL=" + w.URL, "TOKENBROKER_TARGETS=argocd",
					"TOKENBROKER_SUBJECT_TOKEN_FROM=actions", "TOKENBROKER_DIR=" + w.Kanidm.Dir,
				}
				settings := testkit.Must(testkit.Must(config.Read(config.Sources{Environ: environ})).Check())
				w.strike("", fault)
				factory := source.Factory{Transport: w}
				start := time.Now()
				granted, err := factory.Hub(settings.Targets[0].Credential).Targets(context.Background())
				if err != nil || len(granted.Targets) != 2 || time.Since(start) > 5*time.Second {
					w.t.Errorf("got %+v and %v after %s", granted, err, time.Since(start))
				}
			})
		})
	}
}
