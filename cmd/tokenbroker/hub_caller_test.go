package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// callerOf is the settings of a broker that trusts h, and has a folder of its own.
func callerOf(t *testing.T, h *hubtest.Hub, more ...string) (environ []string, dir string) {
	dir = testkit.Dir(t) + "/run"
	roots := h.Write("callers.pem", testkit.Read(h.CAFile)+string(h.Jobs.CA))
	for _, variable := range append([]string{"ISSUER_KIND=hub", "ISSUER_URL=" + h.URL, "ISSUER_CA_FILE=" + roots, "DIR=" + dir}, more...) {
		environ = append(environ, config.Prefix+variable)
	}
	return environ, dir
}

func podOf(t *testing.T, h *hubtest.Hub, more ...string) (environ []string, dir string) {
	return callerOf(t, h, append(more, "SUBJECT_TOKEN_FILE="+h.Write("pod.token", h.PodToken("runner")))...)
}

func jobOf(t *testing.T, h *hubtest.Hub, job devissuer.Job) []string {
	environ, _ := callerOf(t, h, "SUBJECT_TOKEN_FROM=actions")
	return append(environ, h.Jobs.Environ(job)...)
}

func startReady(t *testing.T, environ []string) program {
	broker := command(t, environ, "serve", "--stay-up").start(t)
	command(t, environ, "ready", "--wait", "1m").wantExit(t, 0)
	return broker
}

func (p program) wantFailure(t *testing.T, code int, words ...string) {
	t.Helper()
	testkit.WantIn(t, p.wantExit(t, code)+p.stderr.String(), words...)
}

func TestPodTakesItsTargetsFromTheHub(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t)
	environ, dir := podOf(t, h)
	broker := startReady(t, environ)
	runner := []string{"TOKENBROKER_DIR=" + dir}
	token := strings.TrimSpace(command(t, runner, "token", "kubernetes").wantExit(t, 0))
	_, err := h.Kanidm.Verify("kubernetes", token)
	testkit.Check(t, err)
	if testkit.Read(dir+"/ca/kubernetes.pem") != testkit.Read(h.Kanidm.Home+"/cluster.pem") {
		t.Error("the hub's CA for the target did not arrive")
	}
	testkit.WantIn(t, testkit.Read(dir+"/kubeconfig"), "current-context: kubernetes")
	command(t, runner, "token", "argocd").wantFailure(t, 4, "the targets are: kubernetes")
	testkit.WantIn(t, command(t, runner, "status").wantExit(t, 0), "tofu", "Through the hub at "+h.URL, "k8s-config")

	// A command with the same settings recognises the sidecar without asking the hub.
	h.Stop()
	if command(t, environ, "token", "kubernetes").wantExit(t, 0) != token+"\n" {
		t.Error("it did not use the sidecar")
	}
	if log := broker.stderr.String(); strings.Contains(log, "eyJ") {
		t.Errorf("a token is in the log: %s", log)
	}
}

func TestPodStartsWhileTheHubIsDown(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t)
	var up atomic.Bool
	gate := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer gate.Close()
	go func() {
		for conn, err := gate.Accept(); err == nil; conn, err = gate.Accept() {
			go func() {
				defer conn.Close()
				if hub, err := net.Dial("tcp", h.Server.Addr); err == nil {
					defer hub.Close()
					if up.Load() {
						go func() { _, _ = io.Copy(hub, conn) }()
						_, _ = io.Copy(conn, hub)
					}
				}
			}()
		}
	}()
	environ, dir := podOf(t, h, "ISSUER_ADDRESS="+gate.Addr().String(), "INSTALL=true")
	startReady(t, environ)
	testkit.Check(t, os.Symlink("/bin/true", h.Kanidm.Home+"/tofu"))
	plan := func() program {
		p := command(t, []string{"PATH=" + h.Kanidm.Home}, "plan")
		p.Path, p.Args[0] = dir+"/bin/tofu", "tofu"
		return p
	}
	plan().wantFailure(t, 5, "cannot reach the hub at "+h.URL)
	up.Store(true)
	testkit.Eventually(t, "the plan to pass", func() bool { return plan().Run() == nil })
	testkit.WantIn(t, testkit.Read(dir+"/kubeconfig"), "current-context: kubernetes")
}

func TestHubsRefusalsKeepTheirKinds(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t)
	otherAudience, _ := callerOf(t, h, "SUBJECT_TOKEN="+h.Jobs.Token(devissuer.PushJob(), "https://elsewhere.example.com"))
	command(t, otherAudience, "token", "argocd").wantFailure(t, 6, "the hub refused this caller's token (request ", "have the audience "+h.URL)
	command(t, jobOf(t, h, devissuer.PushJob().With("ref", "refs/heads/other")), "doctor").wantFailure(t, 7, "FAIL  hub", "does not grant any target")
	notGranted, _ := podOf(t, h, "TARGETS=argocd")
	command(t, notGranted, "token", "argocd").wantFailure(t, 7, "does not grant target argocd", "kubernetes")
	noService, _ := callerOf(t, h, "SUBJECT_TOKEN_FROM=actions")
	command(t, noService, "token", "argocd").wantFailure(t, 6, "ACTIONS_ID_TOKEN_REQUEST_URL", "id-token: write")
	h.Kanidm.Revoke(h.Kanidm.APIToken)
	pod, _ := podOf(t, h)
	command(t, pod, "token", "kubernetes").wantFailure(t, 6, "at the hub: ", "Kanidm refused the API token")
}

func TestCommandWithNoDaemonOutlastsTheHub(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t)
	environ, _ := podOf(t, h, "TARGETS=production", "TARGET_PRODUCTION_AUDIENCE=kubernetes")
	first := command(t, environ, "token", "production").wantExit(t, 0)
	testkit.WantIn(t, command(t, environ, "kubeconfig").wantExit(t, 0), "current-context: production")
	h.Stop()
	if command(t, environ, "token", "production").wantExit(t, 0) != first {
		t.Error("the cached token was not used")
	}
}

func TestJobReachesAStaticTargetThroughBothProxies(t *testing.T) {
	t.Parallel()
	h := hubtest.Start(t)
	h.Service.HandleFunc("/api/v1/user", func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.Header.Get("Authorization"), " "+hubtest.StaticToken) {
			w.WriteHeader(http.StatusUnauthorized)
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Link", "<http://"+r.Host+`/api/v1/user?page=2>; rel="next"`)
		fmt.Fprintf(w, `{"login":"deployer","echo":%q}`, r.Header.Get("Authorization"))
	})
	job := jobOf(t, h, devissuer.PushJob())
	testkit.WantIn(t, command(t, job, "doctor", "forgejo").wantExit(t, 0), "it knows the caller as deployer")
	command(t, job, "token", "forgejo").wantFailure(t, 3, "is served through a proxy")

	startReady(t, job)
	var variables map[string]string
	testkit.Check(t, json.Unmarshal([]byte(command(t, job, "env", "forgejo", "--format", "json").wantExit(t, 0)), &variables))
	request := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, variables["FORGEJO_HOST"]+"/api/v1/user", nil))
	request.Header.Set("Authorization", "token "+variables["FORGEJO_API_TOKEN"])
	reply, err := http.DefaultClient.Do(request)
	testkit.Check(t, err)
	defer reply.Body.Close()
	body, _ := io.ReadAll(reply.Body)
	testkit.WantIn(t, reply.Status+string(body)+reply.Header.Get("Link"), "200", "deployer", variables["FORGEJO_HOST"]+"/api/v1/user?page=2")
	if strings.Contains(string(body), hubtest.StaticToken) || !strings.HasPrefix(variables["FORGEJO_API_TOKEN"], "tbk_") {
		t.Errorf("the job got more than a key: %s", body)
	}
}
