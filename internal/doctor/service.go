package doctor

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

const serviceLimit = 8 * time.Second

// checkService asks the service itself, since only it knows whom it trusts.
func (d *examination) checkService(ctx context.Context) {
	t, token, provider := d.Target, d.Token, providers.Get(d.Target.Provider)
	if t.URL == "" {
		d.Add("service", client.Skip, "the target has no url", "")
		return
	}
	connections := transport.NewPool(t.Route(), d.trustAsToolsDo)
	defer connections.CloseIdleConnections()
	// This sends no credential, and takes any answer.
	greeting, err := transport.Send(ctx, connections, transport.Request{Server: t.URL, Method: http.MethodHead, URL: t.URL + "/", CallerRetries: true})
	switch {
	case err != nil:
		d.Fail("service-connection", d.unreachable(err))
		return
	case strings.HasPrefix(t.URL, "https:"):
		d.Pass("service-connection", "DNS and TLS work for "+t.URL)
	default:
		d.Pass("service-connection", t.URL+" answers, without TLS")
	}

	identify := provider.Identify
	if t.Credential.Kind == target.Static && d.APIToken != (jwt.APIToken{}) {
		// The API token goes either to Kanidm's own API, or to a gateway that exchanges it.
		d.CheckWriteAccess(greeting.KanidmVersion() != "")
		if greeting.KanidmVersion() != "" {
			identify = providers.IdentifyAtKanidm
		}
	}
	switch {
	case token.Value.Reveal() == "":
		d.Add("service", client.Skip, "needs a token", "")
	case d.AskService != nil:
		d.AskService(ctx)
	case identify == nil:
		d.Add("service", client.Skip, "provider "+provider.Name+" has no way to ask who the caller is", provider.Advice)
	default:
		ctx, cancel := context.WithTimeout(ctx, serviceLimit)
		defer cancel()
		probe := providers.Probe{
			Transport: connections, URL: t.URL, Token: token.Value.Reveal(), Namespace: t.Namespace,
			Issuer: token.Claims.Issuer, Audience: t.Credential.Exchange.Audience, Algorithm: token.Claims.Algorithm,
		}
		identity, err := identify(ctx, probe)
		if fault.Is(err, fault.AccessDenied) {
			d.Fail("service", explainRefusal(fault.From(err), token, greeting))
		} else if err != nil {
			d.Fail("service", d.unreachable(err))
		} else {
			d.checkIdentity(identity, token, greeting)
			d.checkRights(ctx, probe)
		}
	}
}

// trustsOnlyOwnRoots reports whether the tools get ca_file in place of the
// system's roots. The proxy trusts both, and so do the OpenTofu providers to
// whose system roots it is added, but git does not.
func (d *examination) trustsOnlyOwnRoots() bool {
	t, provider := d.Target, providers.Get(d.Target.Provider)
	return !t.HasProxy() && t.Route().Roots() != "" && (!provider.SystemRootsOnly || provider.ServesGit(t.URL))
}

func (d *examination) trustAsToolsDo(t *http.Transport) {
	if d.trustsOnlyOwnRoots() {
		t.TLSClientConfig.RootCAs = x509.NewCertPool()
		t.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(d.Target.Route().Roots()))
	}
}

// unreachable is the service's failure and not the issuer's, so it has no exit code of its own.
func (d *examination) unreachable(err error) error {
	failure := fault.From(err)
	if strings.Contains(failure.Message, "unknown authority") && d.trustsOnlyOwnRoots() {
		failure.Hint = "correct or remove ca_file: the tools trust its roots in place of the system's, and none of them signed this certificate"
	}
	return fault.New(fault.Internal, failure.Message, failure.Hint)
}

// explainRefusal blames the clocks when, by the service's, the token is not valid yet or has expired.
func explainRefusal(refusal *fault.Error, token exchange.Token, greeting *transport.Reply) error {
	const hint = "turn on NTP on both; if the service still refuses the token, run doctor again for the next cause"
	switch ahead := (token.ClockSkew - greeting.ClockSkew()).Round(time.Second); {
	case token.Claims.Algorithm == "":
	case ahead >= source.NotableSkew:
		return fault.New(client.AccessDenied, fmt.Sprintf("it refused the token, which is not valid yet: the issuer's clock is %s ahead of the service's", ahead), hint)
	case -ahead >= token.Remaining():
		return fault.New(client.AccessDenied, fmt.Sprintf("it refused the token as expired: the issuer's clock is %s behind the service's", -ahead), hint)
	}
	return refusal
}

func (d *examination) checkIdentity(identity providers.Identity, token exchange.Token, greeting *transport.Reply) {
	if greeting.KanidmVersion() != "" {
		d.LearnName(d.APIToken.AccountID, identity.Username)
	}
	known := fmt.Sprintf("it knows the caller as %.200s", identity.Username)
	if len(identity.Groups) > 0 {
		known += fmt.Sprintf("; groups: %.1000s", text.Groups(identity.Groups))
	}
	d.Pass("service", known)
	if id, hint := token.Claims.Subject, providers.Get(d.Target.Provider).NameHint; d.IsKanidm() && hint != "" && id != "" && strings.HasSuffix(identity.Username, id) {
		d.Add("service-log", client.Warn, "its log shows a bare UUID for the account "+id, hint)
	}
}

func (d *examination) checkRights(ctx context.Context, probe providers.Probe) {
	if providers.Get(d.Target.Provider).Rights == nil {
		return
	}
	switch rights := providers.Get(d.Target.Provider).Rights(ctx, probe); {
	case rights == nil:
		d.Add("rights", client.Skip, "it will not say what the account may do", "")
	case len(rights.Allowed) > 0:
		d.Pass("rights", fmt.Sprintf("%s: %.1000s", rights.Where, strings.Join(rights.Allowed, "; ")))
	case rights.Incomplete:
		d.Add("rights", client.Skip, "it lists none "+rights.Where+", but says that its list is incomplete", "")
	default:
		d.Add("rights", client.Warn, "the account may do nothing "+rights.Where, rights.Hint)
	}
}
