package doctor

import (
	"context"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

// checkService asks the service itself, since only it knows whom it trusts.
func (d *examination) checkService(ctx context.Context) {
	t, provider := d.Target, providers.Get(d.Target.Provider)
	if t.URL == "" {
		d.Skip("service", "the target has no url")
		return
	}
	// Most tools get ca_file in place of the system's roots. The proxy trusts both, and
	// so do the OpenTofu providers to whose system roots it is added, but git does not.
	roots := t.Route().Roots()
	trustsOnlyThose := roots != "" && !t.HasProxy() && (!provider.SystemRootsOnly || provider.ServesGit(t.URL))
	web := transport.NewPool(t.Route(), func(connections *http.Transport) {
		if trustsOnlyThose {
			connections.TLSClientConfig.RootCAs = x509.NewCertPool()
			connections.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(roots))
		}
	})
	defer web.CloseIdleConnections()
	// This sends no credential, and takes any answer.
	greeting, err := transport.Send(ctx, web, transport.Request{
		Server: t.URL, Method: http.MethodHead, URL: t.URL + "/", CallerRetries: true,
	})
	if err != nil {
		failure := servicesOwn(err)
		if trustsOnlyThose && strings.Contains(failure.Message, "unknown authority") {
			failure.Hint = "correct or remove ca_file: the tools trust its roots in place of the system's, " +
				"and none of them signed this certificate"
		}
		d.Fail("service-connection", failure)
		return
	}
	d.Pass("service-connection", t.URL+" answers")

	isKanidm, identify := greeting.KanidmVersion() != "", provider.Identify
	if t.Credential.Kind == target.Static && d.APIToken != (jwt.APIToken{}) {
		// The API token goes either to Kanidm's own API, or to a gateway that exchanges it.
		d.CheckWriteAccess(isKanidm)
		if isKanidm {
			identify = providers.IdentifyAtKanidm
		}
	}
	token, claims := d.Token.Value.Reveal(), d.Token.Claims
	switch {
	case token == "":
		d.Skip("service", "needs a token")
		return
	case d.AskService != nil:
		d.AskService(ctx)
		return
	case identify == nil:
		d.Add("service", client.Skip, "provider "+provider.Name+" has no way to ask who the caller is", provider.Advice)
		return
	}

	ctx, cancel := context.WithTimeout(ctx, budget.Exchange)
	defer cancel()
	probe := providers.Probe{
		Transport: web, URL: t.URL, Token: token, Namespace: t.Namespace,
		Issuer: claims.Issuer, Audience: t.Credential.Exchange.Audience, Algorithm: claims.Algorithm,
	}
	identity, err := identify(ctx, probe)
	if err != nil {
		d.Fail("service", d.explainRefusal(err, greeting.ClockSkew()))
		return
	}
	name := fmt.Sprintf("%.200s", identity.Username)
	if isKanidm {
		d.accountName = text.Safe(name, token)
	}
	if len(identity.Groups) > 0 {
		name += fmt.Sprintf("; groups: %.1000s", text.Groups(identity.Groups))
	}
	d.Pass("service", "it knows the caller as "+name)
	isBareID := d.IsKanidm() && strings.HasSuffix(identity.Username, claims.Subject)
	if isBareID && provider.NameHint != "" {
		d.Warn("service-log", "its log shows a bare UUID for the account "+claims.Subject, provider.NameHint)
	}
	if provider.Rights != nil {
		result, message, hint := provider.Rights(ctx, probe)
		d.Add("rights", result, message, hint)
	}
}

// servicesOwn keeps a service's failure from passing for the issuer's. Only a refusal has an exit code of its own.
func servicesOwn(err error) *fault.Error {
	failure := fault.From(err)
	if failure.Code != fault.AccessDenied {
		failure.Code = fault.Internal
	}
	return failure
}

// explainRefusal blames the clocks when, by the service's, the token is not valid yet or has expired.
func (d *examination) explainRefusal(err error, servicesSkew time.Duration) error {
	failure, ahead := servicesOwn(err), d.Token.ClockSkew-servicesSkew
	isOutOfDate := ahead >= source.NotableSkew || -ahead >= d.Token.Remaining()
	if isOutOfDate && failure.Code == fault.AccessDenied && d.Token.Claims.Algorithm != "" {
		failure.Message = "it refused the token as not valid at this time: " +
			"the issuer's clock is " + source.DescribeSkew(ahead) + " the service's"
		failure.Hint = "turn on NTP on both; if the service still refuses it, run doctor again for the next cause"
	}
	return failure
}
