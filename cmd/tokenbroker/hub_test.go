package main

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestHubObeysSignals(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, "127.0.0.1:0")
	running := command(t, nil, "hub", "--config", site.File).start(t)
	running.awaitOutput(t, `"msg":"ready"`)
	address := regexp.MustCompile(`"address":"([^"]+)`).FindStringSubmatch(running.stderr.String())[1]
	client, form := site.Client(), hubtest.Form(site.PodToken("a"), "argocd")
	want := func(status int) {
		t.Helper()
		reply, err := client.PostForm("https://"+address+"/token", form)
		testkit.Check(t, err)
		if _ = reply.Body.Close(); reply.StatusCode != status {
			t.Fatalf("got %d, want %d", reply.StatusCode, status)
		}
	}
	want(http.StatusBadRequest)
	site.Edit("targets: [kubernetes]", "targets: [argocd]")
	testkit.Check(t, running.Process.Signal(syscall.SIGHUP))
	running.awaitOutput(t, "reloaded on SIGHUP")
	want(http.StatusOK)

	testkit.Check(t, running.Process.Signal(syscall.SIGTERM))
	running.awaitOutput(t, "stopping")
	client.CloseIdleConnections()
	want(http.StatusOK)
	running.wantExit(t, 0)
}

func TestHubAuditsAtAnyLogLevel(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, "127.0.0.1:0")
	site.Edit("log_format", "log_level: error\nlog_format")
	running := command(t, nil, "hub", "--config", site.File).start(t)
	running.awaitOutput(t, `"msg":"ready"`)
	address := regexp.MustCompile(`"address":"([^"]+)`).FindStringSubmatch(running.stderr.String())[1]
	reply, err := site.Client().PostForm("https://"+address+"/token", hubtest.Form(site.JobToken(), "argocd"))
	testkit.Check(t, err)
	_ = reply.Body.Close()
	testkit.Check(t, running.Process.Signal(syscall.SIGINT))
	running.wantExit(t, 0)
	if log := running.stderr.String(); !strings.Contains(log, `"msg":"granted"`) || strings.Contains(log, "got a token") {
		t.Errorf("got:\n%s", log)
	}
}

func TestHubSaysWhyItCannotStart(t *testing.T) {
	t.Parallel()
	for cause, spoil := range map[string]func(*hubtest.Site){
		"no hub section": func(s *hubtest.Site) {
			head, _, _ := strings.Cut(testkit.Read(s.File), "hub:\n")
			s.Write("hub.yaml", head)
		},
		"is not in a pod": func(s *hubtest.Site) {
			s.Edit(regexp.MustCompile(`\{kind: kubernetes.*`).FindString(testkit.Read(s.File)), "{kind: kubernetes}")
		},
		"cannot read the hub's certificate": func(s *hubtest.Site) { _ = os.Remove(s.CAFile) },
		"cannot listen on hub.listen": func(s *hubtest.Site) {
			s.Edit("listen: 127.0.0.1:0", "listen: "+strings.TrimPrefix(s.Kanidm.URL, "https://"))
		},
	} {
		site := hubtest.NewSite(t, "127.0.0.1:0")
		spoil(site)
		failed := command(t, []string{"HOME=" + t.TempDir()}, "hub", "--config", site.File)
		failed.wantExit(t, 2)
		testkit.WantIn(t, failed.stderr.String(), cause)
	}
}

// hubSurface lists the hub's settings, its routes, and the metrics of a running one.
func hubSurface(t *testing.T) (entries []string) {
	own, caller, grant := fileKeys("hubKeys"), fileKeys("callerKeys"), fileKeys("grantKeys")
	for kind, names := range map[string][]string{"setting ": own, "setting caller ": caller, "setting grant ": grant} {
		for _, name := range names {
			entries = append(entries, "hub "+kind+name)
		}
	}
	running := hubtest.Start(t)
	for route, base := range map[string]string{
		"/proxy/{target}/...": running.URL, "POST /token": running.URL, "GET /v1/targets": running.URL,
		"GET /.well-known/oauth-authorization-server": running.URL, "GET /.well-known/openid-configuration": running.URL,
		"GET /jwks.json": running.URL, "GET /healthz": running.URL, "GET /readyz": running.URL,
		"GET /metrics": "http://" + running.Server.MetricsAddr,
	} {
		method, path, _ := strings.Cut(route, "/")
		reply, err := running.Client().Do(testkit.Must(http.NewRequest(strings.TrimSpace(method), base+"/"+path, nil)))
		testkit.Check(t, err)
		_ = reply.Body.Close()
		if reply.StatusCode != http.StatusNotFound && reply.StatusCode != http.StatusMethodNotAllowed {
			entries = append(entries, "hub route "+route)
		}
	}
	var body []byte
	for _, address := range []string{running.URL + "/v1/targets", "http://" + running.Server.MetricsAddr + "/metrics"} {
		reply, err := running.Client().Get(address)
		testkit.Check(t, err)
		body, _ = io.ReadAll(reply.Body)
		_ = reply.Body.Close()
	}
	for _, m := range regexp.MustCompile(`# TYPE (tokenbroker_hub_\S+ \S+)\n\w+(\{.*\})?`).FindAllStringSubmatch(string(body), -1) {
		entries = append(entries, strings.TrimSpace("hub metric "+m[1]+" "+regexp.MustCompile(`="[^"]*"`).ReplaceAllString(m[2], "")))
	}
	return entries
}
