package exchange_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"

	"github.com/tokenbroker/tokenbroker/exchange"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
)

func ExampleClient_Exchange() {
	// A stand-in for Kanidm, with a service account and the OAuth2 client "argocd".
	kanidm, err := devissuer.Start()
	if err != nil {
		panic(err)
	}
	defer kanidm.Close()
	apiToken := kanidm.Grant(devissuer.Account{Name: "tofu", Groups: []string{"admins"}}, "argocd")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(kanidm.CA)

	client, err := exchange.New(exchange.Config{
		IssuerURL: kanidm.URL, Audience: "argocd", Scopes: []string{"openid", "groups_name"},
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}},
	})
	if err != nil {
		panic(err)
	}
	token, err := client.Exchange(context.Background(), exchange.Credentials{SubjectToken: exchange.NewSecret(apiToken)})
	fmt.Println(token.Claims.Username, token.Claims.Groups, token.Value, err)

	_, err = client.Exchange(context.Background(), exchange.Credentials{SubjectToken: exchange.NewSecret("not-an-api-token")})
	if failure, ok := errors.AsType[*exchange.Error](err); ok {
		fmt.Println(failure.Code)
	}
	// Output:
	// tofu [idm_all_accounts admins] [redacted] <nil>
	// credential_rejected
}
