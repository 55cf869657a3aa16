package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// echoes are the paths of echoingService, and what shows that each reply came through.
var echoes = map[string]string{
	"/page": "****", "/form": "stopped a download", "/coded": "****", "/header": "****", "/hints": " 200 ", "/stray": " 503 ",
}

func echoingService(w http.ResponseWriter, r *http.Request) {
	switch sent := r.Header.Get("Authorization"); r.URL.Path {
	case "/page":
		http.Error(w, sent, http.StatusUnauthorized)
	case "/form":
		fmt.Fprint(w, "token="+url.QueryEscape(sent))
	case "/coded":
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, base64.StdEncoding.EncodeToString([]byte(sent)))
	case "/header":
		w.Header().Set("Location", "/?"+url.QueryEscape(sent))
	case "/hints":
		w.Header().Set("Link", "</?"+sent+">")
		w.WriteHeader(http.StatusEarlyHints)
	default:
		strayBytes(w, r)
	}
}

func TestCanaryBehindTheProxy(t *testing.T) {
	t.Parallel()
	service, ca := testkit.TLSServer(t, http.HandlerFunc(echoingService))
	c := newCanary(t)
	broker := serve(t, c.World, c.settings(service.URL, testkit.Write(t, c.Home+"/service.pem", string(ca)))...)
	targets, err := client.Client{Dir: c.Dir}.Targets(t.Context())
	testkit.Check(t, err)
	for _, target := range targets[2:] {
		for path, want := range echoes {
			reply := c.ask("tcp", strings.TrimPrefix(target.URL, "http://"), "GET "+path+" HTTP/1.1\r\nAuthorization: Bearer "+testkit.Read(c.Dir+"/tokens/"+target.Name))
			testkit.WantIn(t, reply, want)
			// Only the end of a JWT is masked, which is enough to make it useless.
			for _, trace := range slices.Concat(slices.Delete(traces(c.APIToken), 2, 3), traces(staticToken)) {
				if strings.Contains(reply, trace) {
					t.Errorf("%s of %s holds the credential:\n%s", path, target.Name, reply)
				}
			}
		}
	}
	c.searchFiles()
	c.searchRoutes()
	c.search("the log", broker.stderr.String(), false)
}

func TestCanaryAtTheHub(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, "127.0.0.1:0")
	c := &canary{World: site.Kanidm, t: t, alarm: t.Errorf}
	site.Service.HandleFunc("/", echoingService)
	site.Write("forgejo.token", staticToken)
	site.Edit("log_format", "log_level: debug\nlog_format")
	hub := command(t, nil, "hub", "--config", site.File).start(t)
	hub.awaitOutput(t, `"msg":"ready"`)
	address := regexp.MustCompile(`"address":"([^"]+)`).FindStringSubmatch(hub.stderr.String())[1]
	web := site.Client()
	web.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	ask := func(method, path, bearer string, form url.Values, want string) {
		t.Helper()
		request := testkit.Must(http.NewRequest(method, "https://"+address+path, strings.NewReader(form.Encode())))
		if request.Header.Set("Content-Type", "application/x-www-form-urlencoded"); bearer != "" {
			request.Header.Set("Authorization", "Bearer "+bearer)
		}
		reply, err := web.Do(request)
		testkit.Check(t, err)
		defer reply.Body.Close()
		whole, _ := httputil.DumpResponse(reply, true)
		testkit.WantIn(t, string(whole), want)
		c.search(path, string(whole), want == "access_token")
	}
	exchange := func(callersToken, target, want string) {
		t.Helper()
		ask(http.MethodPost, hubwire.TokenPath, "", hubtest.Form(callersToken, target), want)
	}

	job := site.JobToken()
	exchange(job, "argocd", "access_token")
	exchange(job, "forgejo", "invalid_target")
	exchange(job, c.APIToken, "invalid_target")
	exchange(c.APIToken, "argocd", "invalid_request")
	ask(http.MethodGet, hubwire.TargetsPath, job, nil, "forgejo")
	ask(http.MethodGet, hubwire.ProxyPath+"forgejo/page", c.APIToken, nil, " 401 ")
	for path, want := range echoes {
		ask(http.MethodGet, hubwire.ProxyPath+"forgejo"+path, job, nil, want)
	}
	c.Intercept(testkit.On(testkit.TokenPath, strayBytes))
	exchange(site.PodToken("runner"), "kubernetes", " 503 ")

	testkit.Check(t, hub.Process.Signal(syscall.SIGTERM))
	web.CloseIdleConnections()
	hub.wantExit(t, 0)
	testkit.WantIn(t, hub.stderr.String(), `"msg":"granted"`)
	c.search("the log", hub.stdout.String()+hub.stderr.String(), false)
}
