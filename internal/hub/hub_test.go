package hub_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const (
	formType  = "application/x-www-form-urlencoded"
	tokenType = "urn:ietf:params:oauth:token-type:"
)

type fixture struct {
	*hubtest.Hub
	t      *testing.T
	client *http.Client
}

func start(t *testing.T) *fixture {
	t.Parallel()
	h := hubtest.Start(t)
	return &fixture{h, t, h.Client()}
}

type reply struct {
	status int
	header http.Header
	body   string
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	testkit.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

// send takes headers as names and values in turn.
func (f *fixture) send(method, address, body string, headers ...string) reply {
	request := testkit.Must(http.NewRequest(method, address, strings.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := f.client.Do(request)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(content)}
}

func (f *fixture) post(form url.Values) reply {
	return f.send(http.MethodPost, f.URL+"/token", form.Encode(), "Content-Type", formType)
}

func (f *fixture) exchange(token, target string) reply { return f.post(hubtest.Form(token, target)) }

func (f *fixture) get(path, token string) reply {
	return f.send(http.MethodGet, f.URL+path, "", "Authorization", "Bearer "+token)
}

func (f *fixture) metrics() string {
	return f.send(http.MethodGet, "http://"+f.Server.MetricsAddr+"/metrics", "").body
}

func (f *fixture) want(r reply, status int, words ...string) reply {
	f.t.Helper()
	if r.status != status {
		f.t.Fatalf("got %d, want %d: %s\n%s", r.status, status, r.body, f.auditOf(r))
	}
	testkit.WantIn(f.t, r.body, words...)
	return r
}

// auditOf is the audit line of a request, or "".
func (f *fixture) auditOf(r reply) string {
	for line := range strings.Lines(f.Log.String()) {
		if strings.Contains(line, `"audit":true,"request_id":"`+r.header.Get("X-Request-Id")+`"`) {
			return line
		}
	}
	return ""
}

func TestAPodGetsItsTargetsToken(t *testing.T) {
	f := start(t)
	callersToken := f.PodToken("runner")
	r := f.want(f.exchange(callersToken+"\n", "kubernetes"), 200)
	token := decode[hubwire.Token](t, r.body)
	if token.TokenType != "Bearer" || token.IssuedTokenType != tokenType+"access_token" || token.ExpiresIn < 800 || token.ExpiresIn > 900 ||
		r.header.Get("Cache-Control") != "no-store" {
		t.Errorf("got %v %s", r.header, r.body)
	}
	payload, err := f.Kanidm.Verify("kubernetes", token.AccessToken)
	testkit.Check(t, err)
	testkit.WantIn(t, string(payload), "writers@idm.example.com")
	testkit.WantIn(t, f.auditOf(r), `"msg":"granted"`, `"caller":"cluster"`, `"subject":"system:serviceaccount:iac:k8s-config"`, `"pod":"runner"`,
		`"grant":"root"`, `"target":"kubernetes"`, `"jti":"`+decode[struct{ JTI string }](t, string(payload)).JTI+`"`)
	testkit.WantIn(t, f.metrics(), `tokenbroker_hub_requests_total{account="",caller="cluster",result="granted",route="token",target="kubernetes"} 1`,
		`tokenbroker_hub_last_use_timestamp_seconds{account="",grant="root",target="kubernetes"} 1`,
		`tokenbroker_exchanges_total{result="success",target="kubernetes"} 1`)
	for _, secret := range []string{callersToken, token.AccessToken, f.Kanidm.APIToken, f.Cluster.HubToken} {
		if strings.Contains(f.Log.String()+f.metrics(), secret[strings.LastIndex(secret, ".")+1:]) {
			t.Errorf("a secret is in the log or the metrics:\n%s", f.Log)
		}
	}
}

func TestTwoHundredFirstCallsCauseOneExchange(t *testing.T) {
	f := start(t)
	f.want(f.get("/v1/targets", f.PodToken("first")), 200)
	if exchanges := f.Kanidm.Exchanges("kubernetes"); exchanges != 0 {
		t.Fatalf("%d exchanges before any token was wanted", exchanges)
	}
	var pods sync.WaitGroup
	for i := range 200 {
		token := f.PodToken(strconv.Itoa(i))
		pods.Go(func() {
			r := f.exchange(token, "kubernetes")
			// On a starved machine a handshake or a review can time out, and a broker then tries again.
			for tries := 1; (r.status == 0 || r.status == 503) && tries < 20; tries++ {
				r = f.exchange(token, "kubernetes")
			}
			if r.status != 200 {
				t.Errorf("got %d: %s", r.status, r.body)
			}
		})
	}
	pods.Wait()
	if asked, other := f.Kanidm.Exchanges("kubernetes"), f.Kanidm.Exchanges("argocd"); asked != 1 || other != 0 {
		t.Errorf("%d exchanges for the target, and %d for one that nobody wanted", asked, other)
	}
}

func TestARefusedCallerLearnsOnlyTheRequestID(t *testing.T) {
	f := start(t)
	f.Cluster.DeletePod("gone")
	job := func(claim, value string) string { return f.Jobs.Token(devissuer.PushJob().With(claim, value), f.URL) }
	bodies := map[string]string{}
	for _, c := range []struct{ token, target, code, reason string }{
		{"junk", "argocd", "invalid_request", "not a JWT"},
		{"junk", "unknown", "invalid_request", "not a JWT"},
		{f.Jobs.Token(devissuer.PushJob(), "https://other.example.com"), "argocd", "invalid_request", "its audience"},
		{f.PodToken("gone"), "kubernetes", "invalid_request", "invalid bearer token"},
		{job("ref", "refs/heads/other"), "argocd", "invalid_target", `"ref":"refs/heads/other"`},
		{job("repository_id", "43"), "argocd", "invalid_target", "no grant"},
		{job("repository_id", "43"), "argocd", "invalid_target", `"unmet":"repository_id"`},
		{job("event_name", "pull_request_target"), "argocd", "invalid_target", "no grant"},
		{f.Cluster.PodToken("iac", "other", "a", f.URL), "kubernetes", "invalid_target", "no grant"},
		{f.PodToken("a"), "argocd", "invalid_target", "no grant"},
		{f.JobToken(), "unknown", "invalid_target", `no target is named \"unknown\"`},
		{f.JobToken(), f.Kanidm.APIToken, "invalid_target", "[redacted]"},
		{f.JobToken(), "forgejo", "invalid_target", "static"},
	} {
		r := f.want(f.exchange(c.token, c.target), 400, `"error":"`+c.code+`"`)
		testkit.WantIn(t, f.auditOf(r), `"msg":"refused"`, c.reason)
		id := decode[hubwire.Refusal](t, r.body).RequestID
		body := strings.ReplaceAll(r.body, id, "ID")
		if first, seen := bodies[c.code]; id != r.header.Get("X-Request-Id") || seen && first != body {
			t.Errorf("two refusals differ:\n%s%s", first, body)
		}
		bodies[c.code] = body
	}
	if metrics := f.metrics(); strings.Contains(metrics, "unknown") || f.Kanidm.Exchanges("argocd")+f.Kanidm.Exchanges("kubernetes") > 0 {
		t.Errorf("refused callers made a label or an exchange:\n%s", metrics)
	}
}

func TestTheForm(t *testing.T) {
	f := start(t)
	token, argocd := f.JobToken(), testkit.Must(f.Load()).Targets[1].URL
	for _, c := range []struct {
		field  string
		values []string
		status int
		want   string
	}{
		{"subject_token_type", []string{tokenType + "access_token"}, 200, "Bearer"},
		{"subject_token_type", []string{tokenType + "id_token"}, 200, "Bearer"},
		{"requested_token_type", []string{tokenType + "jwt"}, 200, `"issued_token_type":"` + tokenType + `jwt"`},
		{"requested_token_type", []string{tokenType + "id_token"}, 200, `"issued_token_type":"` + tokenType + `id_token"`},
		{"scope", []string{"read-only"}, 200, `"scope":"openid groups"`},
		{"resource", []string{argocd, argocd + "/api/v1"}, 200, "Bearer"},
		{"resource", []string{argocd, "https://other.example.com"}, 400, `"error":"invalid_target"`},
		{"resource", []string{argocd + "0"}, 400, "not within the target's url"},
		{"min_ttl", []string{"86400"}, 200, "Bearer"},
		{"min_ttl", []string{"10m"}, 400, "a number of seconds"},
		{"grant_type", nil, 400, `"error":"invalid_request"`},
		{"grant_type", []string{"client_credentials"}, 400, "unsupported_grant_type"},
		{"subject_token", nil, 400, "subject_token is missing"},
		{"subject_token", []string{token, token}, 400, "more than once"},
		{"subject_token_type", nil, 400, "subject_token_type and requested_token_type must be"},
		{"requested_token_type", []string{tokenType + "refresh_token"}, 400, "requested_token_type must be"},
		{"actor_token", []string{token}, 400, "no actor_token"},
		{"audience", nil, 400, "invalid_target"},
		{"audience", []string{"argocd", "kubernetes"}, 400, "invalid_target"},
		{"scope", []string{strings.Repeat("a", 32<<10)}, 400, "at most 32 fields and 32 KiB"},
		{"scope", make([]string, 40), 400, "at most 32 fields"},
	} {
		form := hubtest.Form(token, "argocd")
		form[c.field] = c.values
		f.want(f.post(form), c.status, c.want)
	}
	encoded := hubtest.Form(token, "argocd").Encode()
	f.want(f.send("POST", f.URL+"/token", encoded, "Content-Type", formType+"; charset=UTF-8"), 200)
	f.want(f.send("POST", f.URL+"/token", `{"grant_type": "a"}`, "Content-Type", "application/json"), 400, "as a form")
	f.want(f.send("POST", f.URL+"/token", encoded+"&%", "Content-Type", formType), 400, "not URL-encoded")
	f.want(f.send("POST", f.URL+"/token?"+encoded, "", "Content-Type", formType), 400)
	f.want(f.send("GET", f.URL+"/token?"+encoded, ""), 405)
	f.want(f.get("/v1/targets", strings.Repeat("a", 40<<10)), 431)
	f.want(f.get("/metrics", token), 404)

	f.Edit("argocd: {", "argocd: {token: access, ")
	testkit.Check(t, f.Server.Reload())
	f.want(f.send("POST", f.URL+"/token", encoded+"&requested_token_type="+tokenType+"id_token", "Content-Type", formType), 400, "not of the requested")
}

func TestMetadata(t *testing.T) {
	f := start(t)
	for _, name := range []string{"openid-configuration", "oauth-authorization-server"} {
		f.want(f.get("/.well-known/"+name, ""), 200, `"issuer":"`+f.URL+`"`, `"token_endpoint":"`+f.URL+`/token"`, "grant-type:token-exchange")
	}
}

func TestOnlyAGrantedCallerGetsKanidmsCause(t *testing.T) {
	f := start(t)
	f.Kanidm.Revoke(f.Kanidm.APIToken)
	r := f.want(f.exchange(f.JobToken(), "argocd"), 503, "temporarily_unavailable", "API token")
	if cause := decode[hubwire.Refusal](t, r.body).Cause; cause.Code != client.CredentialRejected || cause.OperationID == "" || cause.Hint == "" {
		t.Errorf("got %+v", cause)
	}
	testkit.WantIn(t, f.auditOf(r), `"result":"target_unavailable"`, `"grant":"apply"`)
	if r := f.want(f.exchange(f.PodToken("a"), "argocd"), 400); strings.Contains(r.body, "API token") {
		t.Errorf("got %s", r.body)
	}
	f.want(f.get("/readyz", ""), 200)

	f.Write("api-token", f.Kanidm.NewAPIToken(testkit.Account.Name, devissuer.APITokenOptions{}))
	token := f.JobToken()
	testkit.Eventually(t, "the new API token to be used", func() bool { return f.exchange(token, "argocd").status == 200 })
}

func TestAnIdleHubShowsWhenAnAPITokenExpires(t *testing.T) {
	f := start(t)
	f.Write("expiring", f.Kanidm.NewAPIToken(testkit.Account.Name, devissuer.APITokenOptions{Expiry: time.Now().Add(time.Hour)}))
	f.Edit("api-token", "expiring")
	testkit.Check(t, f.Server.Reload())
	testkit.Eventually(t, "the warning", func() bool { return strings.Contains(f.Log.String(), "expires within 14 days") })
	testkit.WantIn(t, f.metrics(), `tokenbroker_api_token_expiry_timestamp_seconds{target="kubernetes"} 1`)
	if exchanges := f.Kanidm.Exchanges("kubernetes"); exchanges != 0 {
		t.Errorf("%d exchanges", exchanges)
	}
}

func TestAnOutageOfACallersIssuerIsNoRefusal(t *testing.T) {
	f := start(t)
	f.Jobs.Close()
	r := f.want(f.exchange(f.JobToken(), "argocd"), 503, "cannot check the caller's token")
	testkit.WantIn(t, f.auditOf(r), `"result":"caller_unavailable"`, `"caller":"ci"`, "cannot reach")
	for _, r := range []reply{r, f.want(f.get("/proxy/forgejo/", f.JobToken()), 503)} {
		if strings.Contains(r.body, "127.0.0.1") {
			t.Errorf("an unverified caller learned an address behind the hub: %s", r.body)
		}
	}
	f.want(f.exchange(f.PodToken("a"), "kubernetes"), 200)
}

func TestACallerThatHangsUpIsNoOutage(t *testing.T) {
	f := start(t)
	ctx, hangUp := context.WithCancel(t.Context())
	f.Kanidm.Intercept(testkit.On(testkit.TokenPath, func(w http.ResponseWriter, r *http.Request) {
		hangUp()
		testkit.Hang(w, r)
	}))
	request := testkit.Must(http.NewRequestWithContext(ctx, http.MethodPost, f.URL+"/token", strings.NewReader(hubtest.Form(f.JobToken(), "argocd").Encode())))
	request.Header.Set("Content-Type", formType)
	if response, err := f.client.Do(request); err == nil {
		_ = response.Body.Close()
		t.Fatal("the hub answered")
	}
	testkit.Eventually(t, "the audit line", func() bool { return strings.Contains(f.Log.String(), `"msg":"refused"`) })
	testkit.WantIn(t, f.Log.String(), `"result":"bad_request"`, "the caller hung up")
}

func TestTargetsAreTheCallersOwn(t *testing.T) {
	f := start(t)
	f.Edit("kubernetes: {", "kubernetes: {namespace: apps, tls_server_name: kube.internal, variables: {A: '{url}'}, ")
	testkit.Check(t, f.Server.Reload())
	pod := decode[hubwire.Targets](t, f.want(f.get("/v1/targets", f.PodToken("a")), 200, "iac:k8s-config").body).Targets
	if len(pod) != 1 || pod[0].Provider != "kubernetes" || pod[0].CA != testkit.Read(f.Kanidm.Home+"/cluster.pem") ||
		pod[0].Namespace != "apps" || pod[0].TLSServerName != "kube.internal" || pod[0].Variables["A"] != "{url}" {
		t.Errorf("got %+v", pod)
	}
	r := f.want(f.get("/v1/targets", f.JobToken()), 200)
	job := decode[hubwire.Targets](t, r.body).Targets
	if len(job) != 2 || job[0].Static || !job[1].Static || job[1].ProxyAddr == "" || job[1].Failure != nil || strings.Contains(r.body, hubtest.StaticToken) {
		t.Errorf("got %s", r.body)
	}
	const challenge = `Bearer realm="tokenbroker"`
	for token, want := range map[string]string{"junk": challenge + `, error="invalid_token"`, "": challenge} {
		if got := f.want(f.get("/v1/targets", token), 401, "invalid_token").header.Get("WWW-Authenticate"); got != want {
			t.Errorf("the bearer %q got the challenge %s", token, got)
		}
	}
	f.want(f.get("/v1/targets", f.Cluster.PodToken("tenant", "default", "a", f.URL)), 403, "access_denied")
}

func TestAVaultTargetIsServedAsItsJWT(t *testing.T) {
	f := start(t)
	f.Service.HandleFunc("/", func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the hub called Vault: %s", r.URL) })
	f.Edit("proxy_addr: 127.0.0.1:0", "provider: vault, vault_role: deploy, vault_mount: auth/kanidm")
	testkit.Check(t, f.Server.Reload())
	f.want(f.get("/v1/targets", f.JobToken()), 200, `"vault_role":"deploy"`, `kanidm"`)
	_, err := f.Kanidm.Verify("argocd", decode[hubwire.Token](t, f.want(f.exchange(f.JobToken(), "argocd"), 200).body).AccessToken)
	testkit.Check(t, err)
}

func TestAFloodOfStrangersHoldsUpNoGrantedCaller(t *testing.T) {
	f := start(t)
	granted, stranger := f.JobToken(), f.Jobs.Token(devissuer.PushJob().With("repository_id", "43"), f.URL)
	for _, token := range []string{"junk", stranger} {
		// A flood of one sort does not hide the first of the other.
		testkit.WantIn(t, f.auditOf(f.want(f.exchange(token, "argocd"), 400)), "refused")
		r := f.exchange(token, "argocd")
		for sent := 0; r.status == 400 && sent < 20_000; sent++ {
			r = f.exchange(token, "argocd")
		}
		if f.want(r, 429); f.auditOf(r) != "" || r.header.Get("Retry-After") == "" {
			t.Errorf("got %v, and the line %s", r.header, f.auditOf(r))
		}
		f.want(f.exchange(granted, "argocd"), 200)
		testkit.WantIn(t, f.auditOf(f.want(f.exchange(granted, "kubernetes"), 400)), "no grant")
	}
	testkit.WantIn(t, f.metrics(), fmt.Sprintf(`caller="",result=%q,route="token",target="argocd"} 1`, "throttled"))
}

func TestJunkDoesNotHideADeletedPodsToken(t *testing.T) {
	f := start(t)
	f.Cluster.DeletePod("gone")
	stolen := f.PodToken("gone")
	for range 20 {
		for sent := 0; f.exchange("junk", "argocd").status == 400 && sent < 20_000; {
			sent++
		}
		testkit.WantIn(t, f.auditOf(f.want(f.exchange(stolen, "kubernetes"), 400)), `"pod":"gone"`)
	}
}
