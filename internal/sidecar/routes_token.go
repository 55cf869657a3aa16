package sidecar

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
)

func (s *Sidecar) serveToken(w http.ResponseWriter, r *http.Request) {
	token, err := s.tokenFor(r, cmp.Or(r.URL.Query().Get("via"), client.ViaToken), "via")
	if refuse(w, err) {
		return
	}
	if strings.HasPrefix(r.Header.Get("Accept"), "text/plain") {
		writeText(w, "text/plain; charset=utf-8", token.Token)
	} else {
		listen.WriteJSON(w, http.StatusOK, token)
	}
}

func (s *Sidecar) serveExecCredential(w http.ResponseWriter, r *http.Request) {
	version, err := kubeconfig.APIVersion(r.URL.Query().Get("api_version"))
	if refuse(w, err) {
		return
	}
	token, err := s.tokenFor(r, client.ViaExecCredential, "api_version")
	if !refuse(w, err) {
		writeText(w, "application/json", string(kubeconfig.ExecCredential(token, version, nil, nil)))
	}
}

// tokenFor is the one place where a token or a key leaves through the socket. It gives a key only
// while there is a credential behind it, so that a caller learns of a refusal before it starts its work.
func (s *Sidecar) tokenFor(r *http.Request, via, routesParameter string) (none client.Token, err error) {
	if err := parseQuery(r, "min_ttl", routesParameter); err != nil {
		return none, err
	}
	// The set is closed because each of them becomes a label of a metric.
	if !slices.Contains([]string{client.ViaToken, client.ViaExecCredential, client.ViaEnv, client.ViaGit}, via) {
		return none, fault.Usage("via names no way of delivery", "leave it out")
	}
	minTTL, err := time.ParseDuration(cmp.Or(r.FormValue("min_ttl"), "0"))
	if err != nil || minTTL < 0 {
		return none, fault.Usage("min_ttl is not a positive duration", "write it like 90s or 5m")
	}
	name := r.PathValue("target")
	proxy := s.proxies[name]
	givesKey := strings.Contains(r.Pattern, "/keys/") || s.givesOnlyKey(name)
	if givesKey {
		minTTL = 0
	}
	token, err := s.engine.Token(r.Context(), name, minTTL)
	switch {
	case err != nil:
		return none, err
	case givesKey && proxy == nil:
		return none, fault.Usage("target "+name+" has no proxy", "ask for its token, or set proxy_addr")
	case givesKey:
		token = exchange.Token{Value: exchange.NewSecret(proxy.key)}
	}
	s.engine.Metrics.TokensServed.WithLabelValues(name, via).Inc()
	s.engine.Audit(name, token, via, listen.PeerUID(r))
	return source.Deliver(token), nil
}

// parseQuery fills r.Form, and refuses unknown parameters: a caller who asks for an
// audience or a scope must not think that it got one.
func parseQuery(r *http.Request, known ...string) error {
	if r.ParseForm() != nil {
		return fault.Usage("the query is malformed", "percent-encode its values")
	}
	for name := range r.Form {
		if !slices.Contains(known, name) {
			return fault.Usage("unknown parameter "+text.Quoted(name), "this route takes: "+strings.Join(known, ", "))
		}
	}
	return nil
}
