package proxy_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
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

func TestGiteaByDefault(t *testing.T) {
	gitea := harness.StartGitea(t)
	broker := harness.StartBroker(t, fmt.Sprintf("targets:\n  forgejo: {url: %q, static_token_file: %q}\n",
		gitea.URL, harness.TempFile(t, "token", gitea.Token)))
	proxied := harness.API{
		URL:    testkit.Must(broker.Client().Target(t.Context(), "forgejo")).URL,
		Header: http.Header{"Authorization": {"token " + broker.Token(t, "forgejo")}},
	}
	want := func(api harness.API, method, path, body string, status int, words string) {
		t.Helper()
		if reply, err := api.Do(method, "/api/v1"+path, body); reply.Status != status || !strings.Contains(reply.Body, words) {
			t.Errorf("%s %s at %s: got %d %.200s, %v", method, path, api.URL, reply.Status, reply.Body, err)
		}
	}
	const repository = "/repos/tofu/iac"
	want(proxied, http.MethodPost, "/user/repos", `{"name":"iac","auto_init":true}`, 201, "")
	for name, content := range map[string]string{"leak.json": `{"token":"` + gitea.Token + `"}`, "fine.json": "{}"} {
		want(proxied, http.MethodPost, repository+"/contents/"+name,
			`{"content":"`+base64.StdEncoding.EncodeToString([]byte(content))+`"}`, 201, "")
	}
	want(proxied, http.MethodGet, repository+"/raw/fine.json", "", 200, "{}")
	want(proxied, http.MethodGet, repository+"/raw/leak.json", "", 502, "stopped a download")

	// Gitea itself heeds each of these ways to be someone else.
	direct, rival := gitea.API(), gitea.NewUser(t, "person")
	want(direct, http.MethodGet, "/user?token="+rival, "", 200, `"login":"person"`)
	want(proxied, http.MethodGet, "/user?token="+rival, "", 403, "tokenbroker: ")
	want(direct, http.MethodGet, "/user?sudo=person", "", 403, "administrators")
	want(proxied, http.MethodGet, "/user?sudo=person", "", 403, "tokenbroker: ")
	want(proxied, http.MethodPost, repository+"/issues", `{"title":"a"}`, 201, "")
	const upload = "--b\r\nContent-Disposition: form-data; name=sudo\r\n\r\nperson\r\n" +
		"--b\r\nContent-Disposition: form-data; name=attachment; filename=a.txt\r\n\r\ntext\r\n--b--"
	for _, api := range []harness.API{direct, proxied} {
		api.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	}
	want(direct, http.MethodPost, repository+"/issues/1/assets", upload, 403, "administrators")
	want(proxied, http.MethodPost, repository+"/issues/1/assets", upload, 201, "a.txt")

	proxied.Header.Set("Authorization", "token "+rival)
	want(proxied, http.MethodGet, "/user", "", 401, "remove that password or token")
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
