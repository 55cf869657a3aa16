package proxy_test

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A gitCase runs once for each way to the forge, and must end the same way every time.
// Every repository is private to the target's account, so a script that reads one
// has acted as that account.
type gitCase struct {
	name string
	// before prepares the home folder, which is also the working one. script runs under `run`.
	before, script string
	// want is the script's output. If stop is set instead, `run` must refuse with those words.
	want, stop string
	// failDirect is git's own error in a case that only the proxy makes safe.
	failDirect string
	// env is more variables for `run`.
	env []string
}

const (
	readPlain   = `git clone -q "$FORGE/tofu/plain.git" c; cat c/file`
	readModules = `git clone -q --recurse-submodules "$FORGE/tofu/$REPO.git" c; cat c/module/file`
	// git-lfs takes the address as the target spells it, since it would pass by the proxy on its way to loopback.
	readLargeAsAnn = `git ls-remote "$SCHEME://ann@$HOST/tofu/plain" >&2; git clone -q "$FORGE/tofu/large" c; cat c/old.bin`
	// The branch is the run's own, since the runs share the server.
	pushBranch = `git commit -q --allow-empty -m more; git push -q origin HEAD:refs/heads/$BRANCH; git ls-remote origin $BRANCH | wc -l`
)

// besideAProxy is a network whose proxy does not lead to the forge.
var besideAProxy = []string{"NO_PROXY=.localhost,localhost", "HTTPS_PROXY=http://127.0.0.1:1"}

var gitCases = []gitCase{
	{name: "clone and push", script: readPlain + "; cd c; " + pushBranch, want: "plain\n1"},
	{name: "shallow clone, deepened", script: `git clone -q --depth 1 "$FORGE/tofu/plain.git" c; cd c; git fetch -q --unshallow; git rev-list --count HEAD`, want: "2"},
	{name: "partial clone", script: `git clone -q --filter=blob:none "$FORGE/tofu/plain.git" c; cat c/file`, want: "plain"},
	{name: "protocol version 0", script: `git -c protocol.version=0 clone -q "$FORGE/tofu/plain.git" c; cat c/file`, want: "plain"},
	{name: "the remote keeps its address", script: readPlain + `; test "$(git -C c config remote.origin.url)" = "$FORGE/tofu/plain.git"`, want: "plain"},
	{
		name: "renamed repository", script: `git clone -q "$FORGE/tofu/old-name.git" c; cat c/file; cd c; ` + pushBranch,
		want: "renamed\n1", failDirect: "returned error: 301",
	},
	{name: "missing repository", script: `git clone -q "$FORGE/tofu/absent.git" c 2>&1 | grep -c "repository .* not found"`, want: "1"},

	{name: "no .git, and a final slash", script: `git clone -q "$FORGE/tofu/plain" a; git clone -q "$FORGE/tofu/plain.git/" b; cat a/file b/file`, want: "plain\nplain"},
	{name: "a stock user name", script: `for user in git oauth2 x-access-token; do git ls-remote "$SCHEME://$user@$HOST/tofu/plain.git" main | wc -l; done`, want: "1\n1\n1"},
	{name: "a person's name in the remote", before: `git init -q; git remote add origin "$SCHEME://alice@$HOST/tofu/plain.git"`, script: "git pull -q origin main; cat file", want: "plain"},
	{name: "capitals in the remote", before: `git init -q; git remote add origin "$SCHEME://$(echo $HOST | tr a-z A-Z)/Tofu/Plain.git"`, script: "git pull -q origin main; cat file", want: "plain"},

	{name: "a person's name on the command line", script: `git clone -q "$SCHEME://ann@$HOST/tofu/plain" c; cat c/file`, want: "plain"},
	{name: "insteadOf for a whole address", script: `git -c "url.$FORGE/tofu/plain.insteadOf=whole:" clone -q whole: c; cat c/file`, want: "plain"},
	{
		name: "one insteadOf costs no variables", before: `git config --global "url.$FORGE/.insteadOf" git@localhost:`,
		script: `test $GIT_CONFIG_COUNT -le 16 && echo few`, want: "few",
	},
	{name: "NO_PROXY", env: []string{"NO_PROXY=.localhost,localhost", "no_proxy=*"}, before: "git lfs install --skip-repo", script: readLargeAsAnn, want: "old"},
	{
		name: "NO_PROXY beside a proxy", env: besideAProxy,
		before: "git lfs install --skip-repo", script: `git clone -q "$FORGE/tofu/large" c; cat c/old.bin; echo $NO_PROXY`, want: "old\n.localhost,localhost",
	},
	{
		name: "NO_PROXY beside a proxy, with insteadOf", env: besideAProxy, want: "plain",
		before: `git config --global "url.$FORGE/.insteadOf" git@localhost:`, script: "REPO=ssh; " + readModules,
	},
	{
		name: "NO_PROXY beside a proxy, with a name", env: besideAProxy, want: "old", script: "git pull -q origin main; cat old.bin",
		before: `git lfs install --skip-repo; git init -q; git remote add origin "$SCHEME://ann@$HOST/tofu/large"`,
	},
	{name: "GIT_SSL_CAINFO", env: []string{"GIT_SSL_CAINFO=/dev/null"}, before: "git lfs install --skip-repo", script: readLargeAsAnn, want: "old"},

	{name: "relative submodule", script: "REPO=relative; " + readModules, want: "plain"},
	{name: "absolute submodule", script: "REPO=absolute; " + readModules, want: "plain"},
	{name: "SSH submodule, with insteadOf", before: `git config --global "url.$FORGE/.insteadOf" git@localhost:`, script: "REPO=ssh; " + readModules, want: "plain"},
	{name: "insteadOf for one owner", before: `git config --global "url.$FORGE/tofu/.insteadOf" ours:`, script: "git clone -q ours:plain c; cat c/file", want: "plain"},
	{name: "insteadOf for a scheme", before: `git config --global "url.$SCHEME://.insteadOf" git://`, script: `git clone -q "git://$HOST/tofu/plain" c; cat c/file`, want: "plain"},
	{name: "insteadOf for one repository", before: `git config --global "url.$FORGE/tofu/plain.insteadOf" git@localhost:a/b`, script: "git clone -q git@localhost:a/b.git c; cat c/file", want: "plain"},
	{
		name: "pushInsteadOf", before: `git config --global "url.$FORGE/tofu/plain.pushInsteadOf" "$FORGE/tofu/relative"`,
		script: `git clone -q "$FORGE/tofu/relative.git" c; cd c; git push -q origin HEAD:refs/heads/$BRANCH; git ls-remote "$FORGE/tofu/plain" $BRANCH | wc -l`, want: "1",
	},

	{
		name: "LFS", before: "git lfs install --skip-repo", want: "3000000",
		script: `git clone -q "$FORGE/tofu/large.git" a; cd a; head -c 3000000 /dev/urandom > new.bin; git add new.bin; git commit -q -m new
			git push -q origin HEAD:refs/heads/$BRANCH >&2; cd ..; git clone -q -b $BRANCH "$FORGE/tofu/large.git" b; cmp a/new.bin b/new.bin; wc -c < b/new.bin`,
	},
	{
		name: "LFS locks", before: "git lfs install --skip-repo", want: "1",
		script: `git clone -q "$FORGE/tofu/large.git" c; cd c; git lfs lock old.bin >&2; git lfs locks | grep -c tofu; git lfs unlock old.bin >&2`,
	},
	{
		name: "pagination", want: "6",
		script: `next="$FORGEJO_HOST/api/v1/user/repos?limit=2"; while [ -n "$next" ]; do
			curl -fsS -D headers -H "Authorization: token $FORGEJO_API_TOKEN" "$next" >> pages
			next=$(grep -o '<[^>]*>; rel="next"' headers | sed 's/^<//; s/>.*//'); done; grep -o '"full_name":"tofu/[a-z]*"' pages | sort -u | wc -l`,
	},

	{name: "rival: a stored credential", before: `git config --global credential.helper store; echo "$SCHEME://person:$RIVAL@$HOST" > .git-credentials`, script: readPlain, want: "plain"},
	{name: "rival: a helper for the forge", before: `git config --global "credential.$FORGE.helper" "!echo username=person; echo password=$RIVAL #"`, script: readPlain, want: "plain"},
	{name: "rival: askpass", before: `printf '#!/bin/sh\necho %s\n' $RIVAL > ask; chmod +x ask; git config --global core.askPass "$PWD/ask"`, script: readPlain, want: "plain"},
	{name: "rival: a header for every host", before: `git config --global http.extraHeader "Authorization: token $RIVAL"`, script: readPlain, want: "plain"},
	{
		name: "rival: a CI checkout's header", want: "plain", script: "git pull -q origin main; cat file",
		before: `git init -q; git remote add origin "$FORGE/tofu/plain"; git config "http.$FORGE/.extraheader" "AUTHORIZATION: token $RIVAL"`,
	},
	{
		name: "rival: a CI checkout's header, with LFS", want: "old", script: "git pull -q origin main; cat old.bin",
		before: `git lfs install --skip-repo; git init -q; git remote add origin "$FORGE/tofu/large"; git config "http.$FORGE/.extraheader" "AUTHORIZATION: token $RIVAL"`,
	},
	{name: "rival: .netrc", before: `echo "machine ${HOST%:*} login person password $RIVAL" > .netrc`, script: readPlain, want: "plain"},
	{name: "rival: .netrc for every host", before: `echo "default login person password $RIVAL" > .netrc`, script: readPlain, want: "plain"},
	{name: "rival: a password in the remote", before: `git init -q; git remote add origin "$SCHEME://person:$RIVAL@$HOST/tofu/plain"`, script: "git pull -q origin main; cat file", want: "plain"},
	{name: "rival: a password in insteadOf", before: `git config --global "url.$SCHEME://person:$RIVAL@$HOST/.insteadOf" "$FORGE/"`, script: readPlain, want: "plain"},
	{
		name: "rival: a password in another folder's remote", want: "plain",
		before: `git init -q other; git -C other remote add origin "$SCHEME://person:$RIVAL@$HOST/tofu/plain"`,
		script: "git -C other pull -q origin main; cat other/file",
	},
	{name: "rival: a token as the user name", script: `git clone -q "$SCHEME://$RIVAL@$HOST/tofu/plain" c; cat c/file`, want: "plain"},
	{
		name: "rival: .netrc, with LFS", want: "old", script: `git clone -q "$FORGE/tofu/large" c; cat c/old.bin`,
		before: `git lfs install --skip-repo; echo "default login person password $RIVAL" > .netrc`,
	},
	{
		name: "rival: a header for one repository", script: readPlain, want: "plain",
		before: `git config --global "http.$FORGE/tofu/plain.git.extraHeader" "Authorization: token $RIVAL"`,
	},
	{name: "rival: an SSH key, by insteadOf", before: `git config --global url.git@localhost:.insteadOf "$FORGE/"`, script: readPlain, stop: "insteadOf"},
}

// forgeContent makes the repositories' first commits.
const forgeContent = `
git lfs install --skip-repo
publish() { git add -A; git commit -q -m "$1"; git push -q "$GITEA/tofu/$1.git" HEAD:refs/heads/main; }
start() { cd; git init -q "$1"; cd "$1"; }
start plain; git commit -q --allow-empty -m first; echo plain > file; publish plain; module=$(git rev-parse HEAD)
start old-name; echo renamed > file; publish old-name
start large; git lfs track '*.bin'; echo old > old.bin; publish large
with_module() {
	start "$1"; mkdir module; git update-index --add --cacheinfo "160000,$module,module"
	printf '[submodule "module"]\npath = module\nurl = %s\n' "$2" > .gitmodules; publish "$1"
}
with_module relative ../plain.git
with_module absolute "$FORGE/tofu/plain.git"
with_module ssh git@localhost:tofu/plain.git
`

// A forge is Gitea with the repositories of forgeContent, under another name than it knows itself by.
type forge struct {
	*harness.Gitea
	url, rival string
	// settings are the target's, without the braces.
	settings string
}

// startForge serves Gitea over plain HTTP at localhost, or over TLS under a name that git-lfs does not take for loopback.
func startForge(t *testing.T, scheme string) *forge {
	f := &forge{Gitea: harness.StartGitea(t)}
	f.url, f.rival = strings.Replace(f.URL, "127.0.0.1", "localhost", 1), f.NewUser(t, "person")
	if scheme == "https" {
		f.url, f.settings = startTLSFront(t, f.URL)
	}
	f.settings += fmt.Sprintf("url: %q, static_token_file: %q", f.url, harness.TempFile(t, "token", f.Token))
	for _, name := range []string{"plain", "old-name", "large", "relative", "absolute", "ssh"} {
		f.API().Call(t, http.MethodPost, "/api/v1/user/repos", fmt.Sprintf(`{"name":%q,"private":true,"default_branch":"main"}`, name))
	}
	f.shell(t, forgeContent).WithEnv("GITEA=" + strings.Replace(f.URL, "//", "//tofu:"+f.Token+"@", 1)).Output(t)
	f.API().Call(t, http.MethodPatch, "/api/v1/repos/tofu/old-name", `{"name":"renamed"}`)
	return f
}

// startTLSFront returns the front's URL, and the settings with which a broker reaches it. curl finds
// the name by itself, so a git that went past the broker's proxy would get through with a rival's login.
func startTLSFront(t *testing.T, service string) (frontURL, settings string) {
	const name = "forge.localhost"
	certificate, key, err := selfsigned.Issue(selfsigned.Server("forge", name), nil)
	testkit.Check(t, err)
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(service))))
	front.TLS = &tls.Config{Certificates: []tls.Certificate{testkit.Must(tls.X509KeyPair(certificate, key))}}
	front.StartTLS()
	t.Cleanup(front.Close)
	tunnel := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		testkit.Tunnel(w, func() (net.Conn, error) { return net.Dial("tcp", front.Listener.Addr().String()) })
	}))
	t.Cleanup(tunnel.Close)
	return strings.Replace(front.URL, "127.0.0.1", name, 1),
		fmt.Sprintf("ca_file: %q, https_proxy: %q, ", harness.TempFile(t, "ca.pem", string(certificate)), tunnel.URL)
}

func (f *forge) shell(t *testing.T, script string) harness.Command {
	scheme, host, _ := strings.Cut(f.url, "://")
	return harness.Command{Path: "sh", Args: []string{"-ec", script}, Env: []string{
		"PATH=" + filepath.Dir(harness.SharedTool(t, "git-lfs")) + ":" + os.Getenv("PATH"),
		"GIT_TERMINAL_PROMPT=0", "GIT_SSH_COMMAND=false", "GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
		"FORGE=" + f.url, "SCHEME=" + scheme, "HOST=" + host, "RIVAL=" + f.rival,
	}}
}

func (f *forge) startBroker(t *testing.T, more string) *harness.Broker {
	return harness.StartBroker(t, "targets:\n  forgejo: {"+f.settings+more+"}\n")
}

// startHubAndBroker leaves the forge's token with a hub, whose caller is a CI job.
func (f *forge) startHubAndBroker(t *testing.T) *harness.Broker {
	site := hubtest.NewSite(t, harness.FreeAddr(t))
	site.Edit(regexp.MustCompile(`forgejo: \{.*`).FindString(testkit.Read(site.File)), "forgejo: {"+f.settings+"}")
	harness.StartHub(t, site)
	return harness.StartBroker(t, fmt.Sprintf(
		"issuer_kind: hub\nissuer_url: %s\nissuer_ca_file: %s\nsubject_token_file: %s\ntargets: {forgejo: {}}\n",
		site.URL, site.CAFile, site.Write("job.token", site.JobToken())))
}

func (f *forge) runCases(t *testing.T, way string, broker *harness.Broker) {
	for i, c := range gitCases {
		t.Run(way+"/"+c.name, func(t *testing.T) {
			home := harness.TempDir(t)
			before := f.shell(t, c.before).WithEnv("HOME=" + home)
			script := f.shell(t, c.script).WithEnv("HOME="+home, fmt.Sprint("BRANCH=", way, i)).WithEnv(c.env...)
			before.Dir, script.Dir = home, home
			before.Output(t)
			result := script.Under(broker.Command(t, "run", "--")).Run(t)
			if c.stop != "" {
				result.WantExit(t, 2, c.stop)
			} else if way == "direct" && c.failDirect != "" {
				result.WantExit(t, 128, c.failDirect)
			} else if result.WantExit(t, 0); strings.TrimSpace(result.Stdout) != c.want {
				t.Errorf("got %q, want %q\n%s", result.Stdout, c.want, result.Stderr)
			}
			harness.WriteFile(t, home, "output", result.Stdout+result.Stderr)
			harness.WantNowhere(t, home, f.Token, base64.RawStdEncoding.EncodeToString([]byte("tokenbroker:"+f.Token)))
		})
	}
}

func TestGitOverHTTP(t *testing.T) {
	t.Parallel()
	f := startForge(t, "http")
	f.runCases(t, "direct", f.startBroker(t, ", proxy_addr: none"))
	f.runCases(t, "proxied", f.startBroker(t, ""))
}

func TestGitOverHTTPS(t *testing.T) {
	t.Parallel()
	f := startForge(t, "https")
	broker := f.startBroker(t, "")
	f.runCases(t, "proxied", broker)
	f.runCases(t, "hub", f.startHubAndBroker(t))

	run := broker.Command(t, "run", "--")
	t.Run("no address is rewritten", func(t *testing.T) {
		harness.WantIn(t, f.shell(t, `git ls-remote --get-url "$FORGE/a/b"`).Under(run).Output(t), f.url+"/a/b")
	})
	t.Run("a git that NO_PROXY leads past the proxy is not the person", func(t *testing.T) {
		past := f.shell(t, `git ls-remote "https://person:$RIVAL@$HOST/tofu/plain"`).WithEnv("NO_PROXY=*",
			"HTTPS_PROXY=http://127.0.0.1:1", "GIT_SSL_NO_VERIFY=1")
		// The person would be told that there is no such repository.
		past.Under(run).Run(t).WantExit(t, 128, "Authentication failed")
	})
	t.Run("a saved helper names the cure", func(t *testing.T) {
		helper := broker.Command(t, "git-credential", "get")
		helper.Stdin = "protocol=https\nhost=" + strings.TrimPrefix(f.url, "https://") + "\n"
		helper.Run(t).WantExit(t, 2, "went past its proxy", "proxy_addr: none", "quit=1")
	})
}
