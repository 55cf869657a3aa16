package sidecar

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/engine"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/listen"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
)

func (s *Sidecar) serveToken(w http.ResponseWriter, r *http.Request) error {
	query, err := parameters(r, "min_ttl", "via")
	if err != nil {
		return err
	}
	via := cmp.Or(query.Get("via"), client.ViaToken)
	// The set is closed because each of them becomes a label of a metric.
	if !slices.Contains([]string{client.ViaToken, client.ViaExecCredential, client.ViaEnv, client.ViaGit}, via) {
		return fault.Usage("via names no way of delivery", "leave it out")
	}
	token, err := s.tokenFor(r, query, via)
	switch {
	case err != nil:
		return err
	case strings.HasPrefix(r.Header.Get("Accept"), "text/plain"):
		writeText(w, "text/plain; charset=utf-8", token.Token)
	default:
		listen.WriteJSON(w, http.StatusOK, token)
	}
	return nil
}

func (s *Sidecar) serveExecCredential(w http.ResponseWriter, r *http.Request) error {
	query, err := parameters(r, "min_ttl", "api_version")
	if err != nil {
		return err
	}
	version, err := kubeconfig.APIVersion(query.Get("api_version"))
	if err != nil {
		return err
	}
	token, err := s.tokenFor(r, query, client.ViaExecCredential)
	if err == nil {
		writeText(w, "application/json", string(kubeconfig.ExecCredential(token, version)))
	}
	return err
}

// tokenFor is the one place where a token or a key leaves through the socket. It gives a key only
// while there is a credential behind it, so that a caller learns of a refusal before it starts its work.
func (s *Sidecar) tokenFor(r *http.Request, query url.Values, via string) (client.Token, error) {
	var minTTL time.Duration
	if asked := query.Get("min_ttl"); asked != "" {
		var err error
		if minTTL, err = time.ParseDuration(asked); err != nil || minTTL < 0 {
			return client.Token{}, fault.Usage("min_ttl is not a positive duration", "write it like 90s or 5m")
		}
	}
	name := r.PathValue("target")
	proxy := s.proxies[name]
	givesKey := strings.Contains(r.Pattern, "/keys/") || proxy != nil && proxy.spec.OnlyKey()
	if givesKey {
		minTTL = 0
	}
	s.engine.Refresh(r.Context(), name)
	token, err := s.engine.Token(r.Context(), name, minTTL)
	switch {
	case err != nil:
		return client.Token{}, err
	case givesKey && proxy == nil:
		return client.Token{}, fault.Usage("target "+name+" has no proxy", "ask for its token, or set proxy_addr")
	case givesKey:
		token = exchange.Token{Value: exchange.NewSecret(proxy.key)}
	}
	uid, _ := r.Context().Value(uidKey{}).(int)
	s.engine.Metrics.TokensServed.WithLabelValues(name, via).Inc()
	s.engine.Audit(name, token, engine.Caller{UID: uid, Via: via})
	return source.Deliver(token), nil
}

// parameters refuses unknown ones: a caller who asks for an audience or a scope
// must not think that it got one.
func parameters(r *http.Request, known ...string) (url.Values, error) {
	if r.URL.RawQuery == "" {
		return nil, nil
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, fault.Usage("the query is malformed", "percent-encode its values")
	}
	for name := range query {
		if !slices.Contains(known, name) {
			return nil, fault.Usage("unknown parameter "+text.Quoted(name), "this route takes: "+strings.Join(known, ", "))
		}
	}
	return query, nil
}
