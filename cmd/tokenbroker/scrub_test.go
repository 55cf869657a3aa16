package main

import (
	"encoding/base64"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestNoFormOfASecretReachesTheChild(t *testing.T) {
	t.Parallel()
	const clientSecret = `a "client" secret/with spaces`
	issuer, ca := testkit.TLSServer(t, testkit.GenericIssuer("", nil, testkit.Reply(200, `{"access_token":"opaque","expires_in":900}`)))
	w := testkit.NewWorld(t)
	encode := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	saved := encode(w.APIToken)
	testkit.Write(t, w.TokenFile, saved)
	environ := w.Environ("ISSUER_KIND=generic", "ISSUER_URL="+issuer.URL+"/realm", "ISSUER_CA_FILE="+testkit.Write(t, w.CAFile, string(ca)),
		"CLIENT_ID=tofu", "CLIENT_SECRET_FILE="+testkit.Write(t, w.Home+"/client", clientSecret+"\n"), "TARGET_KUBERNETES_PROVIDER=argocd")
	leaks := map[string]string{
		"AS_SAVED": saved, "DECODED": "Bearer " + w.APIToken, "IN_LINES": strings.Join(regexp.MustCompile(".{1,76}").FindAllString(saved, -1), "\n"),
		"CLIENT": clientSecret, "IN_A_URL": "https://x?s=" + url.QueryEscape(clientSecret), "IN_JSON": strconv.Quote(clientSecret),
		"BASIC": encode("tofu:" + clientSecret),
	}
	for name, value := range leaks {
		environ = append(environ, name+"="+value)
	}
	caller := command(t, append(environ, "INNOCENT=a client"), "run", "--", "env")
	seen := caller.wantExit(t, 0)
	testkit.WantIn(t, seen, "INNOCENT=a client", "ARGOCD_AUTH_TOKEN=opaque")
	for name := range leaks {
		if strings.Contains(seen, name+"=") || !strings.Contains(caller.stderr.String(), name) {
			t.Errorf("%s reached the child, or was removed without a word:\n%s", name, caller.stderr)
		}
	}
}
