package tools

import (
	"maps"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
)

var forgejo = []client.Target{{Name: "forgejo", Service: client.Service{Provider: "forgejo", URL: "https://git.kitchen.example.com"}}}

var gitRequests = map[string]bool{
	"protocol=https\nhost=git.kitchen.example.com\npath=a/b.git\n\n":              true,
	"protocol=https\r\nhost=GIT.kitchen.example.com:443\r\n":                      true,
	"protocol=http\nhost=git.kitchen.example.com\n":                               false,
	"protocol=https\nhost=git.kitchen.example.com:8443\n":                         false,
	"protocol=https\nhost=git.kitchen.example.com.example.net\n":                  false,
	"protocol=https\nhost=git.\u212aitchen.example.com\n":                         false,
	"protocol=https\nhost=other.example.com\nhost=git.kitchen.example.com\n":      false,
	"protocol=https\nhost=other.example.com\npath=\rhost=git.kitchen.example.com": false,
	"protocol=https\n\nhost=git.kitchen.example.com\n":                            false,
	"": false,
}

func TestGitGetsAnAnswerOnlyForTheTargetsOrigin(t *testing.T) {
	for request, want := range gitRequests {
		if _, got, _ := GitTarget(strings.NewReader(request), forgejo); got != want {
			t.Errorf("%q: got %v", request, got)
		}
	}
}

func FuzzGitRequest(f *testing.F) {
	for request := range gitRequests {
		f.Add(request)
	}
	own := regexp.MustCompile(`(?m)^host=(?i:git.kitchen.example.com)(:443)?\r?$`)
	f.Fuzz(func(t *testing.T, request string) {
		if _, found, _ := GitTarget(strings.NewReader(request), forgejo); found && (!own.MatchString(request) || !strings.Contains(request, "protocol=https")) {
			t.Fatalf("answered %q", request)
		}
	})
}

func TestGitSettingsDoNotPileUp(t *testing.T) {
	first, err := gitVariables(forgejo, nil, Plugin{Command: "/bin/x"}, nil, nil)
	second, errAgain := gitVariables(forgejo, nil, Plugin{Command: "/bin/x"}, first, nil)
	if err != nil || errAgain != nil || len(first) == 0 || !maps.Equal(first, second) {
		t.Errorf("got %v, then %v", first, second)
	}
}
