package doctor

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/apitoken"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

const serviceLimit = 8 * time.Second

// A service is what a target's url tells anyone who asks.
type service struct {
	web      *http.Client
	isKanidm bool
	// clockSkew is how far its clock is ahead of the local one.
	clockSkew time.Duration
}

// checkService asks the service itself, since only it knows whom it trusts.
func (e *examination) checkService(ctx context.Context, token exchange.Token, haveToken bool) {
	t := e.target
	if t.URL == "" {
		e.add("service", Skip, "the target has no url", "")
		return
	}
	connections := transport.NewPool(t.Route, e.trustAsToolsDo)
	defer connections.CloseIdleConnections()
	s, err := reach(ctx, connections, t.URL)
	switch {
	case err != nil:
		e.fail("service-connection", e.unreachable(err))
		return
	case strings.HasPrefix(t.URL, "https:"):
		e.pass("service-connection", "DNS and TLS work for "+t.URL)
	default:
		e.pass("service-connection", t.URL+" answers, without TLS")
	}

	identify := t.Provider.Identify
	if t.Static && e.apiToken != (apitoken.Info{}) {
		// The API token goes either to Kanidm's own API, or to a gateway that exchanges it.
		e.checkWriteAccess(s.isKanidm)
		if s.isKanidm {
			identify = providers.IdentifyAtKanidm
		}
	}
	switch {
	case !haveToken:
		e.add("service", Skip, "needs a token", "")
	case t.VaultRole != "":
		e.checkLogin(ctx, token)
	case identify == nil:
		e.add("service", Skip, "provider "+t.Provider.Name+" has no way to ask who the caller is", t.Provider.Advice)
	default:
		probe := providers.Probe{
			Client: s.web, URL: t.URL, Token: token.Value.Reveal(), Namespace: t.Namespace,
			Issuer: token.Claims.Issuer, Audience: t.Exchange.Audience, Algorithm: token.Claims.Algorithm,
		}
		identity, err := identify(ctx, probe)
		if refusal, ok := errors.AsType[*providers.Refusal](err); ok {
			e.fail("service", explainRefusal(refusal, token, s))
		} else if err != nil {
			e.fail("service", e.unreachable(err))
		} else {
			e.checkIdentity(identity, token, s)
			e.checkRights(ctx, probe)
		}
	}
}

// trustsOnlyOwnRoots reports whether the tools get ca_file in place of the
// system's roots. The proxy trusts both, and so do the OpenTofu providers to
// whose system roots it is added, but git does not.
func (e *examination) trustsOnlyOwnRoots() bool {
	t := e.target
	return t.ProxyAddr == "" && len(t.Route.Roots()) > 0 && (!t.Provider.SystemRootsOnly || t.Provider.ServesGit(t.URL))
}

func (e *examination) trustAsToolsDo(t *http.Transport) {
	if e.trustsOnlyOwnRoots() {
		t.TLSClientConfig.RootCAs = x509.NewCertPool()
		t.TLSClientConfig.RootCAs.AppendCertsFromPEM(e.target.Route.Roots())
	}
}

// reach sends no credential, and takes any answer.
func reach(ctx context.Context, connections http.RoundTripper, url string) (service, error) {
	s := service{web: transport.Client(connections)}
	s.web.Timeout = serviceLimit
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, url+"/", nil)
	if err != nil {
		return s, err
	}
	reply, err := s.web.Do(request)
	if err != nil {
		return s, err
	}
	s.isKanidm = reply.Header.Get("X-Kanidm-Version") != ""
	if date, err := http.ParseTime(reply.Header.Get("Date")); err == nil {
		s.clockSkew = time.Until(date)
	}
	return s, reply.Body.Close()
}

func (e *examination) unreachable(err error) error {
	cause, hint := transport.Explain(err, "ca_file")
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown && e.trustsOnlyOwnRoots() {
		hint = "correct or remove ca_file: the tools trust its roots in place of the system's, and none of them signed this certificate"
	}
	return fault.New(client.Internal, fmt.Sprintf("cannot reach %s: %s", e.target.URL, cause), hint)
}

// explainRefusal blames the clocks when, by the service's, the token is not valid yet or has expired.
func explainRefusal(refusal *providers.Refusal, token exchange.Token, s service) error {
	const hint = "turn on NTP on both; if the service still refuses the token, run doctor again for the next cause"
	switch ahead := (token.ClockSkew - s.clockSkew).Round(time.Second); {
	case token.Claims.Algorithm == "":
	case ahead >= source.NotableSkew:
		return fault.New(client.AccessDenied, fmt.Sprintf("it refused the token, which is not valid yet: the issuer's clock is %s ahead of the service's", ahead), hint)
	case -ahead >= token.Remaining():
		return fault.New(client.AccessDenied, fmt.Sprintf("it refused the token as expired: the issuer's clock is %s behind the service's", -ahead), hint)
	}
	return fault.New(client.AccessDenied, refusal.Message, refusal.Hint)
}

func (e *examination) checkIdentity(identity providers.Identity, token exchange.Token, s service) {
	if s.isKanidm {
		e.learnName(e.apiToken.AccountID, identity.Username)
	}
	known := fmt.Sprintf("it knows the caller as %.200s", identity.Username)
	if len(identity.Groups) > 0 {
		known += fmt.Sprintf("; groups: %.1000s", Groups(identity.Groups))
	}
	e.pass("service", known)
	if id, hint := token.Claims.Subject, e.target.Provider.NameHint; e.isKanidm() && hint != "" && id != "" && strings.HasSuffix(identity.Username, id) {
		e.add("service-log", Warn, "its log shows a bare UUID for the account "+id, hint)
	}
}

func (e *examination) checkRights(ctx context.Context, probe providers.Probe) {
	if e.target.Provider.Rights == nil {
		return
	}
	switch rights := e.target.Provider.Rights(ctx, probe); {
	case rights == nil:
		e.add("rights", Skip, "it will not say what the account may do", "")
	case len(rights.Allowed) > 0:
		e.pass("rights", fmt.Sprintf("%s: %.1000s", rights.Where, strings.Join(rights.Allowed, "; ")))
	case rights.Incomplete:
		e.add("rights", Skip, "it lists none "+rights.Where+", but says that its list is incomplete", "")
	default:
		e.add("rights", Warn, "the account may do nothing "+rights.Where, rights.Hint)
	}
}
