package proxy_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestGiteaAndGit(t *testing.T) {
	gitea, addr := harness.StartGitea(t), harness.FreeAddr(t)
	broker := harness.StartBroker(t, fmt.Sprintf("log_level: debug\ninstall: true\ntargets:\n  forgejo: {url: %q, static_token_file: %q, proxy_addr: %q}\n",
		gitea.URL, harness.TempFile(t, "token", gitea.Token), addr))
	key := broker.Token(t, "forgejo")
	api := harness.API{URL: "http://" + addr, Header: http.Header{"Authorization": {"token " + key}}}
	api.Call(t, http.MethodPost, "/api/v1/user/repos", `{"name":"iac","private":true,"auto_init":true}`)

	// The remote is the service's own address. 3 MB makes git send its pack in chunks.
	work := harness.TempDir(t)
	git := broker.Command(t, "run", "--", "sh", "-ec", `
		git clone "$0" iac; cd iac
		head -c 3000000 /dev/urandom > large; git add large
		git -c user.name=test -c user.email=test@example.com commit -m large
		git push; env`, gitea.URL+"/tofu/iac.git").WithEnv("GIT_TRACE_CURL=1", "GIT_TRACE_CURL_NO_DATA=1", "GIT_TRACE_REDACT=0")
	git.Dir = work
	pushed := git.Run(t)
	pushed.WantExit(t, 0, "Host: "+addr, "FORGEJO_API_TOKEN="+key)
	harness.WantIn(t, gitea.API().Call(t, http.MethodGet, "/api/v1/repos/tofu/iac/contents", ""), `"size":3000000`)

	// Gitea's reply to this quotes the Authorization header that it got, where the caller must find its own.
	api.Header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("git:"+key)))
	api.Header.Set("Content-Type", "application/vnd.git-lfs+json")
	api.Header.Set("Accept", "application/vnd.git-lfs+json")
	batch := api.Call(t, http.MethodPost, "/tofu/iac.git/info/lfs/objects/batch", `{"operation":"upload","objects":[{"size":1,"oid":"`+strings.Repeat("a", 64)+`"}]}`)
	harness.WantIn(t, batch, `"Authorization":"`+api.Header.Get("Authorization")+`"`, `"href":"`+api.URL+"/tofu/iac.git/")

	seen := []string{pushed.Stdout, pushed.Stderr, batch}
	for _, args := range [][]string{{"env"}, {"kubeconfig"}, {"status", "-o", "json"}, {"doctor"}, {"exec-credential", "forgejo"}, {"git-credential", "get"}} {
		command := broker.Command(t, args...)
		command.Stdin = "protocol=http\nhost=" + addr + "\n"
		seen = append(seen, command.Output(t))
	}
	for _, route := range []string{"/v1/tokens/forgejo", "/v1/keys/forgejo", "/v1/exec-credential/forgejo", "/v1/kubeconfig", "/v1/targets", "/v1/status", "/v1/doctor", "/metrics"} {
		seen = append(seen, harness.Command{Path: "curl", Args: []string{"-fsS", "--unix-socket", broker.Dir + "/broker.sock", "http://localhost" + route}}.Output(t))
	}
	harness.WriteFile(t, work, "seen", strings.Join(seen, "\n")+broker.Log())
	basic := base64.RawStdEncoding.EncodeToString([]byte("tokenbroker:" + gitea.Token))
	harness.WantNowhere(t, work, gitea.Token, basic)
	harness.WantNowhere(t, broker.Dir, gitea.Token, basic)

	gitea.Token = key
	if reply, err := gitea.API().Do(http.MethodGet, "/api/v1/user", ""); reply.Status != http.StatusUnauthorized {
		t.Errorf("Gitea itself answers the key with %d, %v", reply.Status, err)
	}
}

func TestGitWithoutTheProxy(t *testing.T) {
	gitea := harness.StartGitea(t)
	gitea.API().Call(t, http.MethodPost, "/api/v1/user/repos", `{"name":"iac","private":true,"auto_init":true}`)
	broker := harness.StartBroker(t, fmt.Sprintf("targets:\n  forgejo: {url: %q, static_token_file: %q, proxy_addr: none}\n",
		gitea.URL, harness.TempFile(t, "token", gitea.Token)))
	// The user's own helper would keep the token on disk.
	home := filepath.Dir(harness.TempFile(t, ".gitconfig", "[credential]\nhelper = store\n"))
	clone := harness.Command{Path: "git", Args: []string{"clone", gitea.URL + "/tofu/iac.git"}, Dir: home, Env: []string{"HOME=" + home, "GIT_TERMINAL_PROMPT=0"}}
	clone.Run(t).WantExit(t, 128, "could not read Username")
	clone.Under(broker.Command(t, "run", "--")).Output(t)
	harness.WantNowhere(t, home, gitea.Token)
}
