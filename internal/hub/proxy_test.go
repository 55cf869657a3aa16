package hub_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func basic(password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte("git:"+password))
}

func TestTheProxyPutsTheStaticTokenIn(t *testing.T) {
	f := start(t)
	token := f.JobToken()
	f.Service.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); !strings.Contains(password+r.Header.Get("Authorization"), hubtest.StaticToken) || strings.Contains(fmt.Sprint(r.Header), token) {
			t.Errorf("the service got %v", r.Header)
		}
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("X-Echo", hubtest.StaticToken)
		fmt.Fprintf(w, "%s %s %s", r.Method, r.RequestURI, body)
	})
	for _, authorization := range []string{"Bearer " + token, "token " + token, basic(token)} {
		r := f.send("PUT", f.URL+"/proxy/forgejo/api/v1/a%2Fb?page=2", "content", "Authorization", authorization)
		f.want(r, 200, "PUT /api/v1/a%2Fb?page=2 content")
		testkit.WantIn(t, f.auditOf(r), `"msg":"granted"`, `"route":"proxy"`, `"grant":"apply"`,
			`"method":"PUT","path":"/api/v1/a%2Fb","status":200`, `"repository":"acme/infra"`)
		if strings.Contains(fmt.Sprint(r.header, f.Log), hubtest.StaticToken) {
			t.Errorf("the static token left the hub: %v", r.header)
		}
	}
	testkit.WantIn(t, f.metrics(), `tokenbroker_proxy_requests_total{code="200",target="forgejo"} 3`)
}

func TestTheProxyRefusesBeforeItCallsTheService(t *testing.T) {
	f := start(t)
	f.Service.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the service got %s", r.URL) })
	job, pod := f.JobToken(), f.PodToken("a")
	for _, c := range []struct {
		path, token string
		status      int
	}{
		{"forgejo/", "", 401}, {"forgejo/", hubtest.StaticToken, 401}, {"forgejo/", pod, 403},
		{"argocd/", job, 403}, {"unknown/", job, 403}, {"forgej%6f/", job, 403}, {"", job, 403}, {"unknown/", "junk", 401},
		{"argocd/../forgejo/", job, 403}, {"kubernetes/../forgejo/", pod, 403},
	} {
		r := f.get("/proxy/"+c.path, c.token)
		f.want(r, c.status, r.header.Get("X-Request-Id"))
		testkit.WantIn(t, f.auditOf(r), `"msg":"refused"`)
	}
	for _, r := range []reply{
		f.want(f.get("/proxy/forgejo/../admin", job), 400),
		f.want(f.send("TRACE", f.URL+"/proxy/forgejo/", "", "Authorization", "Bearer "+job), 405),
		f.want(f.send("GET", f.URL+"/proxy/forgejo/", "", "Authorization", "Bearer "+job, "Impersonate-User", "admin"), 403),
	} {
		testkit.WantIn(t, f.auditOf(r), `"msg":"refused"`, `"target":"forgejo"`, `"repository":"acme/infra"`)
	}
}

func TestAProxiedRequestEndsWithItsGrant(t *testing.T) {
	f := start(t)
	arrived, release, replies := make(chan bool), make(chan bool), make(chan reply, 1)
	defer close(release)
	f.Service.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		arrived <- true
		select {
		case <-release:
			_, _ = io.WriteString(w, "finished")
		case <-r.Context().Done():
		}
	})
	editUnderARequest := func(old, replacement string) {
		f.client.CloseIdleConnections() // On a used connection, the client would repeat the request.
		go func() { replies <- f.get("/proxy/forgejo/", f.JobToken()) }()
		<-arrived
		f.Edit(old, replacement)
		testkit.Check(t, f.Server.Reload())
	}
	editUnderARequest("name: apply", "name: renamed")
	release <- true
	f.want(<-replies, 200, "finished")

	editUnderARequest("[argocd, forgejo]", "[argocd]")
	testkit.Eventually(t, "the request to end", func() bool { return len(replies) > 0 })
	f.want(<-replies, 0)
	testkit.WantIn(t, f.Log.String(), "a reload took the grant away")
}

func TestAStaticTokenFileIsFollowed(t *testing.T) {
	f := start(t)
	token := f.JobToken()
	f.Service.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.Header.Get("Authorization"), " rotated-token") {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	f.want(f.get("/proxy/forgejo/", token), 403)
	f.Write("forgejo.token", "rotated-token\n")
	testkit.Eventually(t, "the new token to be sent", func() bool { return f.get("/proxy/forgejo/", token).status == 200 })

	f.Edit("forgejo.token", "missing.token")
	testkit.Check(t, f.Server.Reload())
	f.want(f.get("/v1/targets", token), 200, `"failure":{"error":"credential_rejected"`, "does not exist")
	f.want(f.get("/proxy/forgejo/", token), 502, "does not exist")
}

func TestARefusedStaticTokenIsReadAgainAtOnce(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		w.Service.HandleFunc("/", func(reply http.ResponseWriter, r *http.Request) {
			reply.Header().Set("Connection", "close")
			if r.URL.Path == "/rotated" && !strings.HasSuffix(r.Header.Get("Authorization"), " rotated-token") {
				reply.WriteHeader(http.StatusUnauthorized)
			}
		})
		w.want(w.get("/proxy/forgejo/", w.JobToken()), 200)
		w.Write("forgejo.token", "rotated-token")
		w.want(w.get("/proxy/forgejo/rotated", w.JobToken()), 200)
	})
}

func TestTheProxysOwnAnswersAreLoggedWithTheirCause(t *testing.T) {
	f := start(t)
	f.Service.HandleFunc("/", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	r := f.send("POST", f.URL+"/proxy/forgejo/", "sudo=bob", "Authorization", "Bearer "+f.JobToken(), "Content-Type", formType)
	testkit.WantIn(t, f.auditOf(f.want(r, 403)), `"msg":"refused"`, "has sudo", `"status":403`)
	r = f.want(f.get("/proxy/forgejo/", f.JobToken()), 502)
	testkit.WantIn(t, f.auditOf(r), `"msg":"granted"`, "cannot reach", `"status":502`)
}
