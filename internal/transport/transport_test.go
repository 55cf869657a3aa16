package transport

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyTLSGoesThroughAProxy(t *testing.T) {
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY"} {
		t.Setenv(name, "http://proxy.example.com")
	}
	t.Setenv("NO_PROXY", "other.example.com")
	for address, want := range map[string]bool{"https://service.example.com": true, "http://service.example.com": false} {
		if proxy, err := NewPool(Route{}, nil).proxyFor(httptest.NewRequest(http.MethodGet, address, nil)); err != nil || (proxy != nil) != want {
			t.Errorf("%s goes through %v, %v", address, proxy, err)
		}
	}
}
