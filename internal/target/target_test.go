package target_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/source"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

func TestWhoGetsAProxyAndWhoOnlyItsKey(t *testing.T) {
	const url, address = "https://a.example.com", "127.0.0.1:8702"
	for _, c := range []struct {
		kind    target.Kind
		service target.Service
		// want has "proxy" if one opens, "key" if the token stays in it, and "broker" if nothing works without one.
		want string
	}{
		{source.Exchanged, target.Service{Provider: "argocd", URL: url}, "proxy"},
		{source.FromHub, target.Service{Provider: "forgejo", URL: url}, "proxy"},
		{source.Exchanged, target.Service{Provider: "vault", URL: url, VaultRole: "a"}, "proxy"},
		{target.Static, target.Service{Provider: "vault", URL: url, VaultRole: "a"}, "proxy"},
		{target.Static, target.Service{Provider: "generic", URL: url}, "proxy key"},
		{target.Static, target.Service{Provider: "kubernetes", URL: url}, "proxy key"},
		{target.Relayed, target.Service{Provider: "forgejo", URL: url}, "proxy key broker"},
		{source.Exchanged, target.Service{Provider: "kubernetes", URL: url, ProxyAddr: address}, "proxy key broker"},
		{source.Exchanged, target.Service{Provider: "argocd"}, ""},
		{source.Exchanged, target.Service{Provider: "kubernetes", URL: url}, ""},
		{source.Exchanged, target.Service{Provider: "vault", URL: url}, ""},
		{target.Static, target.Service{Provider: "forgejo", URL: url, ProxyAddr: target.None}, ""},
	} {
		spec := target.Spec{Service: c.service, Credential: target.Credential{Kind: c.kind}}
		got := [...]bool{spec.HasProxy(), spec.OnlyKey(), spec.NeedsBroker()}
		for i, word := range []string{"proxy", "key", "broker"} {
			if got[i] != strings.Contains(c.want, word) {
				t.Errorf("%s %+v: %s is %t", c.kind, c.service, word, got[i])
			}
		}
	}
}

func TestLFSReachesTheHubAsBasic(t *testing.T) {
	request := httptest.NewRequest(http.MethodPost, "/a/b.git/info/lfs/objects/batch", nil)
	request.SetBasicAuth("git", "key")
	spec := target.Spec{Service: target.Service{Provider: "forgejo"}, Credential: target.Credential{Kind: target.Relayed}}
	spec.Authorize(request, "callers-token")
	if _, password, _ := request.BasicAuth(); password != "callers-token" {
		t.Errorf("the hub gets %q", request.Header.Get("Authorization"))
	}
}
