package git

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/tools/kubeconfig"
)

// request has a home folder with these settings of git's, which is the current one, and the credential "ours".
func request(t *testing.T, settings string, targets ...client.Target) Request {
	home := testkit.Dir(t)
	t.Chdir(home)
	testkit.Write(t, home+"/.gitconfig", settings)
	return Request{
		Targets: targets, Credentials: map[string]string{"forgejo": "ours"}, Plugin: kubeconfig.Plugin{Command: "false"},
		Inherited: map[string]string{"HOME": home, "GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_NOSYSTEM": "1"},
		Dir:       files.Dir(home),
	}
}

func variablesOf(r Request) (added map[string]string, secrets []string, err error) {
	added = map[string]string{}
	secrets, rival := AddVariables(added, r)
	if rival != nil {
		err = rival
	}
	return added, secrets, err
}

func runGit(r Request, arguments ...string) ([]byte, error) {
	git := exec.Command("git", arguments...)
	for name, value := range r.Inherited {
		git.Env = append(git.Env, name+"="+value)
	}
	return git.CombinedOutput()
}

var proxied = client.Target{
	Name: "forgejo", Service: client.Service{Provider: "forgejo", URL: "http://127.0.0.1:1"},
	Upstream: "https://git.example.com", Proxy: "127.0.0.1:1",
}

func TestNoProxyLosesOnlyWhatNoToolNeeds(t *testing.T) {
	for _, c := range []struct {
		noProxy, httpsProxy, want string
		isRewritten               bool
	}{
		{"other.example.com,it.example.com,10.0.0.0/8", "", "other.example.com,it.example.com,10.0.0.0/8", false},
		{"other.example.com", "http://proxy", "other.example.com", false},
		{"a, GIT.example.com:443,.example.com,*.example.com,example.com,b", "", "a,b", false},
		{"*", "", "", false},
		{".example.com", "http://proxy", ".example.com", true},
	} {
		r := request(t, "", proxied)
		r.Inherited["NO_PROXY"], r.Inherited["HTTPS_PROXY"] = c.noProxy, c.httpsProxy
		variables, _, err := variablesOf(r)
		maps.Copy(r.Inherited, variables)
		address, _ := runGit(r, "ls-remote", "--get-url", proxied.Upstream+"/a/b")
		if err != nil || r.Inherited["NO_PROXY"] != c.want || strings.HasPrefix(string(address), proxied.URL) != c.isRewritten {
			t.Errorf("%+v: got NO_PROXY=%s and %s, %v", c, r.Inherited["NO_PROXY"], address, err)
		}
		if again, _, err := variablesOf(r); err != nil || again["GIT_CONFIG_COUNT"] != variables["GIT_CONFIG_COUNT"] {
			t.Errorf("%+v: a nested call got %v, %v", c, again, err)
		}
	}
}

func TestASecondCallLeavesNoOldToken(t *testing.T) {
	r := request(t, "[http \"https://*.example.com\"]\nextraHeader = X-Gateway: the-gateways-secret", proxied)
	r.Inherited["GIT_CONFIG_COUNT"], r.Inherited["GIT_CONFIG_KEY_0"], r.Inherited["GIT_CONFIG_VALUE_0"] = "1", "user.name", "kept"
	var secrets []string
	for _, key := range []string{"old-key", "new-key"} {
		r.Credentials["forgejo"] = key
		variables, masked, err := variablesOf(r)
		testkit.Check(t, err)
		maps.Copy(r.Inherited, variables)
		secrets = masked
	}
	listing, _ := runGit(r, "config", "--list")
	testkit.WantIn(t, string(listing), "user.name=kept", ":new-key@", "git.example.com.extraheader=X-Gateway")
	if strings.Contains(string(listing), "old-key") || !slices.Contains(secrets, "the-gateways-secret") {
		t.Errorf("git has %s, and a CI log hides %q", listing, secrets)
	}
}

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
	fill := strings.NewReplacer("URL", server.URL, "HOST", strings.TrimPrefix(server.URL, "https://"), ";", "\n").Replace

	for settings, wantStop := range map[string]string{
		`[credential "URL/org"];helper = "!echo username=me && echo password=mine #";username = me`: "",
		`[http];extraHeader = Authorization: token mine`:                                            "",
		`[http "URL/"];extraheader = AUTHORIZATION: basic bWU6bWluZQ==;extraheader = Sudo: admin`:   "",
		`[http "URL/org"];sslCAInfo = /dev/null`:                                                    "",
		`[http "https://other.example.com/org"];extraHeader = Authorization: token mine`:            "",
		`[url "URL/"];insteadOf = git@example.com:`:                                                 "",
		`[remote "a"];url = https://me@HOST/org/a.git`:                                              "",
		`[http "URL/org/a.git"];extraHeader = Authorization: token mine`:                            "",

		`[filter "lfs"];process = x;[http "URL/"];extraHeader = Authorization: mine`:  "holds a credential",
		`[filter "lfs"];process = x;[http "URL/a"];extraHeader = Authorization: mine`: "holds a credential",
		`[filter "lfs"];process = x;[http];sslVerify = false`:                         "git-lfs applies",
		`[url "https://me:mine@HOST/"];insteadOf = URL/`:                              "",
		`[url "git@example.com:"];pushInsteadOf = URL/org/`:                           "such as to SSH",
		`[url "git://"];insteadOf = https://`:                                         "such as to SSH",
		`[remote "origin"];url = https://me:mine@HOST/org/a.git`:                      "",
		`[lfs];url = https://0123456789012345678901234567890123456789@HOST/org/a.git`: "",
	} {
		r := request(t, fill("[http];extraHeader = X-Gateway: kept;"+settings),
			client.Target{Name: "forgejo", Service: client.Service{Provider: "forgejo", URL: server.URL, CAFile: caFile}})
		variables, _, err := variablesOf(r)
		if wantStop != "" || err != nil {
			if wantStop == "" || !fault.Is(err, client.BadRequest) || !strings.Contains(err.Error(), wantStop) || strings.Contains(err.Error(), "mine") {
				t.Errorf("%s: got %v", settings, err)
			}
			continue
		}
		maps.Copy(r.Inherited, variables)
		output, err := runGit(r, "ls-remote", server.URL+"/org/a.git")
		mu.Lock()
		ours := []string{"Basic " + base64.StdEncoding.EncodeToString([]byte("tokenbroker:ours"))}
		if err != nil || !slices.Equal(last["Authorization"], ours) || last.Get("Sudo") != "" || !slices.Equal(last["X-Gateway"], []string{"kept"}) {
			t.Errorf("%s: the server got %v; git said %v\n%s", settings, last, err, output)
		}
		mu.Unlock()
		if again, _, err := variablesOf(r); err != nil || !maps.Equal(again, variables) {
			t.Errorf("%s: a nested call got %v, %v", settings, again, err)
		}
	}
}

// git would send its fixed header with every request after the redirect.
func TestADirectTokenFollowsNoRedirect(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Errorf("another server got the token with %s", r.URL)
		}
		w.Header().Set("Content-Type", "application/x-git-upload-pack-advertisement")
		fmt.Fprint(w, "000eversion 2\n000cls-refs\n0000")
	}))
	defer elsewhere.Close()
	forge := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, elsewhere.URL+r.RequestURI, http.StatusMovedPermanently)
	}))
	defer forge.Close()
	r := request(t, "", client.Target{Name: "forgejo", Service: client.Service{Provider: "forgejo", URL: forge.URL}})
	variables, _, err := variablesOf(r)
	testkit.Check(t, err)
	maps.Copy(r.Inherited, variables)
	output, _ := runGit(r, "ls-remote", forge.URL+"/a/b.git")
	testkit.WantIn(t, string(output), "301")
}

func TestOfTwoAccountsOnAForgeGitTakesOnlyOneThatWasChosen(t *testing.T) {
	account := func(name string, isListed bool) client.Target {
		target := proxied
		target.Name, target.Unlisted = name, !isListed
		return target
	}
	for _, c := range []struct {
		targets []client.Target
		want    string
	}{
		{[]client.Target{account("reader", false)}, "reader"},
		{[]client.Target{account("reader", true), account("admin", true)}, "reader"},
		{[]client.Target{account("reader", true), account("forgejo", true)}, "forgejo"},
		{[]client.Target{account("admin", false), account("reader", true), account("forgejo", false)}, "reader"},
		{[]client.Target{account("admin", false), account("reader", false)}, "undecided"},
		{[]client.Target{account("reader", false), account("forgejo", false)}, "undecided"},
	} {
		r := request(t, "", c.targets...)
		r.Credentials = map[string]string{"reader": "reader", "admin": "admin", "forgejo": "forgejo"}
		variables, _, err := variablesOf(r)
		maps.Copy(r.Inherited, variables)
		proxy, _ := runGit(r, "config", "--get-urlmatch", "http.proxy", proxied.Upstream)
		if !strings.Contains(string(proxy), ":"+c.want+"@") || (err != nil) != (c.want == "undecided") {
			t.Errorf("want %s, got %s, %v", c.want, proxy, err)
		}
	}
}
