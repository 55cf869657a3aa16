package proxy_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

// A gitCase runs twice, direct and proxied, and must end the same way both times.
// Every repository is private to the target's account, so a script that reads one
// has acted as that account.
type gitCase struct {
	name string
	// before prepares the home folder, which is also the working one. script runs under `run`.
	before, script string
	// want is the script's output. If stop is set instead, `run` must refuse with those words.
	want, stop string
	// stopDirect is stop for a rival that only the proxy can beat.
	stopDirect string
}

const (
	readPlain   = `git clone -q "$FORGE/tofu/plain.git" c; cat c/file`
	readModules = `git clone -q --recurse-submodules "$FORGE/tofu/$REPO.git" c; cat c/module/file`
	// The branch is the run's own, since both runs share the server.
	pushBranch = `git commit -q --allow-empty -m more; git push -q origin HEAD:refs/heads/$BRANCH; git ls-remote origin $BRANCH | wc -l`
)

var gitCases = []gitCase{
	{name: "clone and push", script: readPlain + "; cd c; " + pushBranch, want: "plain\n1"},
	{name: "shallow clone, deepened", script: `git clone -q --depth 1 "$FORGE/tofu/plain.git" c; cd c; git fetch -q --unshallow; git rev-list --count HEAD`, want: "2"},
	{name: "partial clone", script: `git clone -q --filter=blob:none "$FORGE/tofu/plain.git" c; cat c/file`, want: "plain"},
	{name: "protocol version 0", script: `git -c protocol.version=0 clone -q "$FORGE/tofu/plain.git" c; cat c/file`, want: "plain"},
	{name: "the remote keeps its address", script: readPlain + `; test "$(git -C c config remote.origin.url)" = "$FORGE/tofu/plain.git"`, want: "plain"},
	{name: "renamed repository", script: `git clone -q "$FORGE/tofu/old-name.git" c; cat c/file; cd c; ` + pushBranch, want: "renamed\n1"},
	{name: "missing repository", script: `git clone -q "$FORGE/tofu/absent.git" c 2>&1 | grep -c "repository .* not found"`, want: "1"},

	{name: "no .git, and a final slash", script: `git clone -q "$FORGE/tofu/plain" a; git clone -q "$FORGE/tofu/plain.git/" b; cat a/file b/file`, want: "plain\nplain"},
	{name: "a stock user name", script: `for user in git oauth2 x-access-token; do git ls-remote "http://$user@$HOST/tofu/plain.git" main | wc -l; done`, want: "1\n1\n1"},
	{name: "a person's name in the remote", before: `git init -q; git remote add origin "http://alice@$HOST/tofu/plain.git"`, script: "git pull -q origin main; cat file", want: "plain"},
	{name: "capitals in the remote", before: `git init -q; git remote add origin "http://LocalHost:${HOST#*:}/Tofu/Plain.git"`, script: "git pull -q origin main; cat file", want: "plain"},

	{name: "relative submodule", script: "REPO=relative; " + readModules, want: "plain"},
	{name: "absolute submodule", script: "REPO=absolute; " + readModules, want: "plain"},
	{name: "SSH submodule, with insteadOf", before: `git config --global "url.$FORGE/.insteadOf" git@localhost:`, script: "REPO=ssh; " + readModules, want: "plain"},
	{name: "insteadOf for one owner", before: `git config --global "url.$FORGE/tofu/.insteadOf" ours:`, script: "git clone -q ours:plain c; cat c/file", want: "plain"},
	{name: "insteadOf for a scheme", before: `git config --global url.http://.insteadOf git://`, script: `git clone -q "git://$HOST/tofu/plain" c; cat c/file`, want: "plain"},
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

	{name: "rival: a stored credential", before: `git config --global credential.helper store; echo "http://person:$RIVAL@$HOST" > .git-credentials`, script: readPlain, want: "plain"},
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
	{name: "rival: .netrc", before: `echo "machine localhost login person password $RIVAL" > .netrc`, script: readPlain, want: "plain", stopDirect: ".netrc"},
	{name: "rival: .netrc for every host", before: `echo "default login person password $RIVAL" > .netrc`, script: readPlain, want: "plain", stopDirect: ".netrc"},
	{name: "rival: a password in the remote", before: `git init -q; git remote add origin "http://person:$RIVAL@$HOST/tofu/plain"`, script: "git fetch", stop: "remote.origin.url"},
	{name: "rival: a password in insteadOf", before: `git config --global "url.http://person:$RIVAL@$HOST/.insteadOf" "$FORGE/"`, script: readPlain, stop: "insteadOf"},
	{name: "rival: an SSH key, by insteadOf", before: `git config --global url.git@localhost:.insteadOf "$FORGE/"`, script: readPlain, stop: "insteadOf"},
}

// forgeContent makes the repositories' first commits.
const forgeContent = `
git lfs install --skip-repo
publish() { git add -A; git commit -q -m "$1"; git push -q "http://tofu:$TOKEN@$HOST/tofu/$1.git" HEAD:refs/heads/main; }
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

func TestGitIsTheSameDirectAndProxied(t *testing.T) {
	t.Parallel()
	// Gitea calls itself 127.0.0.1. Like one that is reached by its Service's name, it gets another name here.
	gitea := harness.StartGitea(t)
	forge := strings.Replace(gitea.URL, "127.0.0.1", "localhost", 1)
	rival := gitea.NewUser(t, "person")
	environment := []string{
		"PATH=" + filepath.Dir(harness.SharedTool(t, "git-lfs")) + ":" + os.Getenv("PATH"), "GIT_TERMINAL_PROMPT=0", "GIT_SSH_COMMAND=false",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
		"FORGE=" + forge, "HOST=" + strings.TrimPrefix(forge, "http://"),
	}
	shell := func(script string) harness.Command {
		return harness.Command{Path: "sh", Args: []string{"-ec", script}, Env: environment}
	}
	for _, name := range []string{"plain", "old-name", "large", "relative", "absolute", "ssh"} {
		gitea.API().Call(t, http.MethodPost, "/api/v1/user/repos", fmt.Sprintf(`{"name":%q,"private":true,"default_branch":"main"}`, name))
	}
	shell(forgeContent).WithEnv("TOKEN=" + gitea.Token).Output(t)
	gitea.API().Call(t, http.MethodPatch, "/api/v1/repos/tofu/old-name", `{"name":"renamed"}`)

	for way, setting := range map[string]string{"direct": "", "proxied": "proxy_addr: " + harness.FreeAddr(t)} {
		broker := harness.StartBroker(t, fmt.Sprintf("targets:\n  forgejo: {url: %q, static_token_file: %q, %s}\n", forge, harness.TempFile(t, "token", gitea.Token), setting))
		for i, c := range gitCases {
			t.Run(c.name+"/"+way, func(t *testing.T) {
				home := harness.TempDir(t)
				before, script := shell(c.before).WithEnv("HOME="+home, "RIVAL="+rival), shell(c.script).WithEnv("HOME="+home, fmt.Sprint("BRANCH=", way, i))
				before.Dir, script.Dir = home, home
				before.Output(t)
				result := script.Under(broker.Command(t, "run", "--")).Run(t)
				if way == "direct" && c.stopDirect != "" {
					result.WantExit(t, 2, c.stopDirect)
				} else if c.stop != "" {
					result.WantExit(t, 2, c.stop)
				} else if result.WantExit(t, 0); strings.TrimSpace(result.Stdout) != c.want {
					t.Errorf("got %q, want %q\n%s", result.Stdout, c.want, result.Stderr)
				}
				harness.WriteFile(t, home, "output", result.Stdout+result.Stderr)
				harness.WantNowhere(t, home, gitea.Token, base64.RawStdEncoding.EncodeToString([]byte("tokenbroker:"+gitea.Token)))
			})
		}
		if way == "proxied" {
			// No rule of git's can cover these, so they must stop and say why.
			for _, script := range []string{`git ls-remote "http://alice@$HOST/tofu/plain.git"`, `git -c "url.$FORGE/tofu/plain.insteadOf=whole:" ls-remote whole:`} {
				shell(script).Under(broker.Command(t, "run", "--")).Run(t).WantExit(t, 128, "goes past the proxy", forge+"/")
			}
		}
	}
}
