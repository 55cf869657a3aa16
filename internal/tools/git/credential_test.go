package git

import (
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

func asksForTheForge(request string) bool {
	origin, _ := AskedOrigin(strings.NewReader(request))
	return transport.Within("https://git.kitchen.example.com", origin)
}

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
	"protocol=https\nhost=git.kitchen.example.com/@other.example.com\n":           false,
	"protocol=https\nhost=other.example.com@git.kitchen.example.com\n":            false,
	"": false,
}

func TestGitGetsAnAnswerOnlyForTheTargetsOrigin(t *testing.T) {
	for request, want := range gitRequests {
		if got := asksForTheForge(request); got != want {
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
		if asksForTheForge(request) && (!own.MatchString(request) || !strings.Contains(request, "protocol=https")) {
			t.Fatalf("answered %q", request)
		}
	})
}
