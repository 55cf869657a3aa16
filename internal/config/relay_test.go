package config_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/providers"
)

func TestLFSReachesTheHubAsBasic(t *testing.T) {
	request := httptest.NewRequest(http.MethodPost, "/a/b.git/info/lfs/objects/batch", nil)
	request.SetBasicAuth("git", "key")
	target := config.Target{Provider: providers.Infer("forgejo"), Relay: "https://hub.example.com/proxy/forgejo"}
	target.Reached().Provider.Authorize(request, "callers-token")
	if _, password, _ := request.BasicAuth(); password != "callers-token" {
		t.Errorf("the hub gets %q", request.Header.Get("Authorization"))
	}
}
