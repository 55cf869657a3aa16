package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/transport"
	"github.com/tokenbroker/tokenbroker/providers"
)

const serviceLimit = 8 * time.Second

// checkService asks the service itself, since only it knows whom it trusts.
func (e *examination) checkService(ctx context.Context, token exchange.Token, haveToken bool) {
	t := e.target
	if t.URL == "" {
		e.add("service", Skip, "the target has no url", "")
		return
	}
	connections := transport.NewPool(t.Route, nil)
	defer connections.CloseIdleConnections()
	web := transport.Client(connections)
	web.Timeout = serviceLimit
	if err := reach(ctx, web, t.URL); err != nil {
		e.fail("service-connection", e.unreachable(err))
		return
	}
	if strings.HasPrefix(t.URL, "https:") {
		e.pass("service-connection", "DNS and TLS work for "+t.URL)
	} else {
		e.pass("service-connection", t.URL+" answers, without TLS")
	}

	switch {
	case !haveToken:
		e.add("service", Skip, "needs a token", "")
		return
	case t.VaultRole != "":
		e.checkLogin(ctx, token)
		return
	case t.Provider.Identify == nil:
		e.add("service", Skip, "provider "+t.Provider.Name+" has no way to ask who the caller is", t.Provider.Advice)
		return
	}
	identity, err := t.Provider.Identify(ctx, providers.Probe{
		Client: web, URL: t.URL, Token: token.Value.Reveal(),
		Issuer: token.Claims.Issuer, Audience: t.Exchange.Audience, Algorithm: token.Claims.Algorithm,
	})
	if refusal, ok := errors.AsType[*providers.Refusal](err); ok {
		e.fail("service", fault.New(client.AccessDenied, refusal.Message, refusal.Hint))
	} else if err != nil {
		e.fail("service", e.unreachable(err))
	} else if len(identity.Groups) == 0 {
		e.pass("service", fmt.Sprintf("it knows the caller as %.200s", identity.Username))
	} else {
		e.pass("service", fmt.Sprintf("it knows the caller as %.200s; groups: %.1000s", identity.Username, Groups(identity.Groups)))
	}
}

// reach sends no credential, and takes any answer.
func reach(ctx context.Context, web *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, url+"/", nil)
	if err != nil {
		return err
	}
	reply, err := web.Do(request)
	if err != nil {
		return err
	}
	return reply.Body.Close()
}

func (e *examination) unreachable(err error) error {
	cause, hint := transport.Explain(err, "ca_file")
	return fault.New(client.Internal, fmt.Sprintf("cannot reach %s: %s", e.target.URL, cause), hint)
}
