package doctor_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/doctor"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// tunnelTo is an HTTPS proxy that leads to one address, whatever it is asked for.
func tunnelTo(t *testing.T, address string) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		testkit.Tunnel(w, func() (net.Conn, error) { return net.Dial("tcp", address) })
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestTheServiceIsReachedByTheTargetsRoute(t *testing.T) {
	w := testkit.NewWorld(t)
	cert, key, err := selfsigned.New("forge")
	testkit.Check(t, err)
	pair, err := tls.X509KeyPair(cert, key)
	testkit.Check(t, err)
	forge := httptest.NewUnstartedServer(testkit.Reply(200, `{"login":"tofu"}`))
	forge.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
	forge.StartTLS()
	defer forge.Close()

	// Nothing but the tunnel leads from this url to the forge, whose certificate has another name.
	const target = "TARGET_FORGEJO_"
	pem := testkit.Write(t, filepath.Join(w.Home, "forge.pem"), string(cert)+string(key))
	settings := w.Config("TARGETS=forgejo", target+"URL=https://forge.invalid", target+"STATIC_TOKEN_FILE="+testkit.Write(t, w.TokenFile, "static"),
		target+"HTTPS_PROXY="+tunnelTo(t, forge.Listener.Addr().String()), target+"TLS_SERVER_NAME=localhost",
		target+"CA_FILE="+pem, target+"CLIENT_CERT_FILE="+pem, target+"CLIENT_KEY_FILE="+pem)
	from, err := new(source.Factory).New(settings.Targets[0])
	testkit.Check(t, err)
	report := doctor.Examine(t.Context(), settings, []doctor.Target{{
		Spec: settings.Targets[0], Source: from,
		Renew: func(context.Context) (exchange.Token, error) {
			return exchange.Token{Value: exchange.NewSecret("static")}, nil
		},
	}})
	testkit.WantIn(t, fmt.Sprint(report), "it knows the caller as tofu")
}
