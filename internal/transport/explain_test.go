package transport_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

func TestACertificateForAnotherNameGetsTheCureForATunnel(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	misnamed := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	misnamed.TLSClientConfig.ServerName = "tunnel.invalid"
	reply, err := (&http.Client{Transport: misnamed}).Get(server.URL)
	if err == nil {
		reply.Body.Close()
		t.Fatal("the certificate was accepted")
	}
	for caSetting, cure := range map[string]string{"ca_file": "tls_server_name", "issuer_ca_file": "issuer_address"} {
		if _, hint := transport.Explain(err, caSetting); !strings.Contains(hint, cure) {
			t.Errorf("the hint does not name %s: %s", cure, hint)
		}
	}
}
