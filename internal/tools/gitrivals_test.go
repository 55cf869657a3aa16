package tools

import (
	"encoding/base64"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Real git calls a server that takes any credential, as a forge takes a person's.
func TestGitActsAsTheTargetOrStops(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	var mu sync.Mutex
	var last http.Header
	server, ca := testkit.TLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if last = r.Header; r.Header.Get("Authorization") == "" {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	caFile := testkit.Write(t, filepath.Join(testkit.Dir(t), "ca.pem"), string(ca))
	helper := testkit.Write(t, filepath.Join(testkit.Dir(t), "helper"), "#!/bin/sh\necho username=tokenbroker; echo password=ours\n")
	testkit.Check(t, os.Chmod(helper, 0o700))
	fill := strings.NewReplacer("URL", server.URL, "HOST", strings.TrimPrefix(server.URL, "https://"), ";", "\n").Replace

	for settings, wantStop := range map[string]string{
		`[credential "URL/org"];helper = "!echo username=me && echo password=mine #";username = me`: "",
		`[http];extraHeader = Authorization: token mine`:                                            "",
		`[http "URL/"];extraheader = AUTHORIZATION: basic bWU6bWluZQ==;extraheader = Sudo: admin`:   "",
		`[http "URL/org"];sslCAInfo = /dev/null`:                                                    "",
		`[http "https://other.example.com/org"];extraHeader = Authorization: token mine`:            "",
		`[url "URL/"];insteadOf = git@example.com:`:                                                 "",
		`[remote "a"];url = https://me@HOST/org/a.git`:                                              "",

		`[http "URL/org/a.git"];extraHeader = Authorization: token mine`:              "holds a credential",
		`[filter "lfs"];process = x;[http "URL/"];extraHeader = Authorization: mine`:  "holds a credential",
		`[filter "lfs"];process = x;[http];sslVerify = false`:                         "git-lfs applies",
		`[url "https://me:mine@HOST/"];insteadOf = URL/`:                              "puts a password",
		`[url "git@example.com:"];pushInsteadOf = URL/org/`:                           "such as to SSH",
		`[url "git://"];insteadOf = https://`:                                         "such as to SSH",
		`[remote "origin"];url = https://me:mine@HOST/org/a.git`:                      "remote.origin.url holds a password",
		`[lfs];url = https://0123456789012345678901234567890123456789@HOST/org/a.git`: "lfs.url holds a password",
	} {
		r := request(t, "-- .gitconfig --\n"+fill("[http];extraHeader = X-Gateway: kept;"+settings), "GIT_TERMINAL_PROMPT=0",
			client.Target{Name: "forgejo", Service: client.Service{Provider: "forgejo", URL: server.URL, CAFile: caFile}})
		r.Plugin.Command = helper
		setUp, err := Build(t.Context(), r)
		if wantStop != "" || err != nil {
			if wantStop == "" || !fault.Is(err, client.BadRequest) || !strings.Contains(err.Error(), wantStop) || strings.Contains(err.Error(), "mine") {
				t.Errorf("%s: got %v", settings, err)
			}
			continue
		}
		r.Inherited = r.Inherited.with(setUp.Variables)
		git := exec.Command("git", "ls-remote", server.URL+"/org/a.git")
		git.Dir, git.Env = r.Folder, r.Inherited.List()
		output, err := git.CombinedOutput()
		mu.Lock()
		ours := []string{"Basic " + base64.StdEncoding.EncodeToString([]byte("tokenbroker:ours"))}
		if err != nil || !slices.Equal(last["Authorization"], ours) || last.Get("Sudo") != "" || !slices.Equal(last["X-Gateway"], []string{"kept"}) {
			t.Errorf("%s: the server got %v; git said %v\n%s", settings, last, err, output)
		}
		mu.Unlock()
		if again, err := Build(t.Context(), r); err != nil || !maps.Equal(again.Variables, setUp.Variables) {
			t.Errorf("%s: a nested call got %v, %v", settings, again.Variables, err)
		}
	}
}
