package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/target"
)

const hubCaller = "issuer_url: https://hub.example.com\nissuer_kind: hub\nsubject_token_file: /pod/token\n"

func grantedOnly(t hubwire.Target) hubwire.Targets {
	return hubwire.Targets{Targets: []hubwire.Target{t}}
}

// A setting that is added to Service, and forgotten in the merge, fails here.
func TestAllThatAHubSaysOfAServiceArrives(t *testing.T) {
	ca, _, _ := selfsigned.New("ca")
	services := []target.Service{
		{Provider: "kubernetes", URL: "https://a", Namespace: "a", ProxyAddr: "127.0.0.1:1", CA: string(ca), TLSServerName: "a"},
		{Provider: "vault", URL: "https://a", VaultRole: "a", VaultMount: "a", VaultNamespace: "a", HTTPSProxy: "http://a"},
	}
	isCovered := map[string]bool{"CAFile": true, "ClientCertFile": true, "ClientKeyFile": true} // A hub's files stay there.
	for _, service := range services {
		service.Variables = map[string]string{"A": "{url}"}
		adopted, err := mustLoad(t, hubCaller).WithHubTargets(grantedOnly(hubwire.Target{Name: "a", Service: service}))
		if err != nil || !reflect.DeepEqual(adopted.Targets[0].Service, service) || !adopted.Targets[0].Unlisted {
			t.Fatalf("got %+v, %v", adopted, err)
		}
		for field, content := range reflect.ValueOf(service).Fields() {
			isCovered[field.Name] = isCovered[field.Name] || !content.IsZero()
		}
	}
	for name, covered := range isCovered {
		if !covered {
			t.Errorf("no case has %s", name)
		}
	}
}

func TestOwnKeysWinAndTheHubsAreChecked(t *testing.T) {
	own := mustLoad(t, hubCaller+"targets: {mine: {audience: theirs, url: 'https://own', variables: {A: own}}}")
	granted := hubwire.Target{Name: "theirs", Static: true, Service: target.Service{
		Provider: "forgejo", URL: "https://hub", CAFile: "/etc/passwd", Variables: map[string]string{"A": "hub", "B": "hub"},
	}}
	adopted, err := own.WithHubTargets(grantedOnly(granted))
	if err != nil {
		t.Fatal(err)
	}
	mine := adopted.Targets[0]
	got := fmt.Sprintln(mine.URL, mine.Variables, mine.CAFile, mine.NextHop().URL, own.Matches(mine.Describe(true), own.Targets[0]))
	if got != "https://own map[A:own B:hub]  https://hub.example.com/proxy/theirs true\n" {
		t.Errorf("got %s", got)
	}
	granted.ProxyAddr = "0.0.0.0:80"
	if _, err := own.WithHubTargets(grantedOnly(granted)); !strings.Contains(fmt.Sprint(err), "hub says of its targets, proxy_addr of target mine is not a loopback") {
		t.Errorf("got %v", err)
	}
}
