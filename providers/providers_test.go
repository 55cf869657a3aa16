package providers_test

import (
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/providers"
)

func TestVariables(t *testing.T) {
	for _, c := range []struct{ provider, url, caFile, options, want string }{
		{"argocd", "", "", "", "map[ARGOCD_AUTH_TOKEN:t ARGOCD_OPTS:--config '']"},
		{"argocd", "", "", "--server a --plaintext --auth-token mine", "map[ARGOCD_AUTH_TOKEN:t ARGOCD_OPTS:--server a --plaintext --config '']"},
		{"argocd", "https://a", "", "--auth-token mine --server=b --insecure --grpc-web --plaintext --core --port-forward-namespace c --port-forward",
			"map[ARGOCD_AUTH_TOKEN:t ARGOCD_OPTS:--grpc-web --config '' ARGOCD_SERVER:a:443]"},
		{"argocd", "https://a", "", "--header 'A: b,Token: mine' --header=token:mine --header 'X-Token: a' --server-crt /x",
			"map[ARGOCD_AUTH_TOKEN:t ARGOCD_OPTS:--header 'X-Token: a' --server-crt /x --config '' ARGOCD_SERVER:a:443]"},
		{"argocd", "http://127.0.0.1:8701", "", "--grpc-web", "map[ARGOCD_AUTH_TOKEN:t ARGOCD_OPTS:--grpc-web --plaintext --config '' ARGOCD_SERVER:127.0.0.1:8701]"},
		{"argocd", "http://127.0.0.1:8701", "", "--plaintext", "map[ARGOCD_AUTH_TOKEN:t ARGOCD_OPTS:--plaintext --config '' ARGOCD_SERVER:127.0.0.1:8701]"},
		{"argocd", "https://a/cd", "/c a", "", "map[ARGOCD_AUTH_TOKEN:t ARGOCD_OPTS:--server-crt '/c a' --grpc-web-root-path cd --config '' ARGOCD_SERVER:a:443]"},
		{"argocd", "https://a", "/c", "--server-crt /c --config ''", "map[ARGOCD_AUTH_TOKEN:t ARGOCD_OPTS:--server-crt /c --config '' ARGOCD_SERVER:a:443]"},
		{"argocd", "https://a", "/c", "--server-crt=/x --config x", "map[ARGOCD_AUTH_TOKEN:t ARGOCD_OPTS:--server-crt /c --config '' ARGOCD_SERVER:a:443]"},
		{"forgejo", "https://a", "", "", "map[FORGEJO_API_TOKEN:t FORGEJO_HOST:https://a GITEA_BASE_URL:https://a GITEA_TOKEN:t]"},
		{"kubernetes", "https://a", "", "", "map[KUBECONFIG:/k KUBERC:off KUBE_CONFIG_PATH:/k]"},
		{"kubernetes", "", "", "", "map[KUBECONFIG:/k KUBERC:off KUBE_CONFIG_PATH:/k]"},
		{"vault", "https://a", "/c", "", "map[TERRAFORM_VAULT_AUTH_JWT:t VAULT_ADDR:https://a VAULT_CACERT:/c VAULT_TOKEN:" + providers.NoToken + "]"},
		{"generic", "https://a", "/c", "", "map[_1_MY_API_CA_FILE:/c _1_MY_API_TOKEN:t _1_MY_API_URL:https://a]"},
	} {
		access := providers.Access{Token: "t", KubeconfigFile: "/k", Environment: map[string]string{"ARGOCD_OPTS": c.options}}
		access.Name, access.URL, access.CAFile = "1.my-api", c.url, c.caFile
		provider, _ := providers.Lookup(c.provider)
		if got := fmt.Sprint(provider.Variables(access)); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestIdentify(t *testing.T) {
	for _, c := range []struct {
		provider   string
		status     int
		body, want string
	}{
		{"kubernetes", 201, `{"status":{"userInfo":{"username":"me","groups":["a"]}}}`, "{me [a]}"},
		{"kubernetes", 401, "", "refused the token"},
		{"kubernetes", 200, "<html>", "not what this kind of service sends"},
		{"argocd", 200, `{"loggedIn":true,"username":"me","groups":["a"]}`, "{me [a]}"},
		{"argocd", 200, "{}", "refusal: Argo CD refused the token, or ignores it"},
		{"argocd", 401, "", "refused the token"},
		{"argocd", 431, "", "refuses headers that large"},
		{"argocd", 302, "", "other: the reply is not what this kind of service sends: its status is 302"},
		{"forgejo", 200, `{"login":"me"}`, "{me []}"},
		{"forgejo", 403, "", "refusal: Forgejo refused the token"},
		{"forgejo", 200, "null", "not what this kind of service sends"},
	} {
		server := httptest.NewServer(testkit.Reply(c.status, c.body))
		provider, _ := providers.Lookup(c.provider)
		identity, err := provider.Identify(t.Context(), providers.Probe{Transport: server.Client().Transport, URL: server.URL, Token: "t"})
		server.Close()
		got := fmt.Sprint(identity)
		if fault.Is(err, fault.AccessDenied) && fault.From(err).Hint != "" {
			got = "refusal: " + err.Error()
		} else if err != nil {
			got = "other: " + err.Error()
		}
		testkit.WantIn(t, got, c.want)
	}
}

// A target gets the provider of its own name, and an existing target may have the name of a later provider.
func TestNoNewProviderIsInferredFromATargetsName(t *testing.T) {
	if got := fmt.Sprint(providers.Names()); got != "[argocd forgejo generic kubernetes vault]" {
		t.Errorf("the providers are %s: have config infer only those that were released", got)
	}
}
