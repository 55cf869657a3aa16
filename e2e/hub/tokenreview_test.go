package hub_test

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// The hub's account may make TokenReviews, and nothing else.
const accounts = `
{apiVersion: v1, kind: Namespace, metadata: {name: iac}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: iac, name: k8s-config}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: iac, name: other}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: hub}
rules: [{apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: hub}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: hub}
subjects: [{kind: ServiceAccount, namespace: default, name: hub}]
`

func TestTokenReviewOnARealAPIServer(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, harness.ClusterOptions{})
	cluster.Apply(t, accounts)
	site := hubtest.NewSite(t, harness.FreeAddr(t))
	site.Edit(regexp.MustCompile(`kind: kubernetes, url: [^,]+`).FindString(harness.ReadFile(t, site.File)), "kind: kubernetes, url: "+cluster.URL)
	site.Write("cluster.pem", string(cluster.CA))
	hubToken := cluster.ServiceAccountToken(t, "default", "hub")
	site.Write("cluster.token", hubToken)
	site.Edit("targets: [kubernetes]", "targets: [kubernetes, forgejo]")
	site.Service.HandleFunc("/watch", func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	hub := harness.StartHub(t, site)

	create := func(account string, flags ...string) string {
		return strings.TrimSpace(cluster.Admin(t, "create", "token", account, "--namespace=iac").With(flags...).Output(t))
	}
	podToken := func(account, pod string, flags ...string) string {
		cluster.Apply(t, fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {namespace: iac, name: %s}\n"+
			"spec: {serviceAccountName: %s, containers: [{name: a, image: none}]}", pod, account))
		return create(account, append(flags, "--bound-object-kind=Pod", "--bound-object-name="+pod)...)
	}
	exchange := func(token string) harness.Reply {
		return post(t, site, hubtest.Form(token, "kubernetes").Encode(), http.Header{})
	}
	want := func(token string, status int, audited string) {
		t.Helper()
		reply := exchange(token)
		if reply.Status != status {
			t.Fatalf("got %d, want %d: %s", reply.Status, status, reply.Body)
		}
		id := reply.Header.Get("X-Request-Id")
		hub.AwaitLog(t, id)
		harness.WantIn(t, regexp.MustCompile(id+".*").FindString(hub.Log()), audited)
	}
	forHub := "--audience=" + site.URL
	good := podToken("k8s-config", "runner", forHub)
	refusals := func() {
		want(podToken("other", "neighbour", forHub), 400, "no grant")
		want(podToken("k8s-config", "runner"), 400, "its audience")
		want(podToken("k8s-config", "runner", forHub, "--audience="+cluster.URL), 400, "other audiences")
		want(create("k8s-config", forHub), 400, "not bound to a pod")
		want(legacyToken(t, cluster), 400, "its audience")
	}
	want(good, 200, `"pod":"runner"`)
	refusals()
	forged := good[:strings.LastIndex(good, ".")] + hubToken[strings.LastIndex(hubToken, "."):]
	want(forged, 400, "none of the issuer's keys")

	want(good, 200, "granted") // Both the hub and the API server now remember the token.
	watch := testkit.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, site.URL+"/proxy/forgejo/watch", nil))
	watch.Header.Set("Authorization", "Bearer "+good)
	stream, err := site.Client().Do(watch)
	testkit.Check(t, err)
	defer stream.Body.Close()
	cluster.Admin(t, "delete", "pod", "runner", "--namespace=iac").Output(t)
	deleted := time.Now()
	for asked := deleted; exchange(good).Status == 200; asked = time.Now() {
		if asked.Sub(deleted) > 30*time.Second {
			t.Fatal("a deleted pod's token still works after 30 s")
		}
		time.Sleep(250 * time.Millisecond)
	}
	t.Logf("refused %s after the pod was deleted", time.Since(deleted).Round(time.Second))
	want(good, 400, "the API server says")
	hub.AwaitLog(t, "the request was broken off")
	if _, err := io.ReadAll(stream.Body); err == nil || stream.StatusCode != http.StatusOK {
		t.Errorf("the deleted pod's stream had the status %d, and ended with %v", stream.StatusCode, err)
	}
	t.Logf("its stream ended within %s", time.Since(deleted).Round(time.Second))

	// A cluster that hides its keys leaves every decision to the TokenReview.
	cluster.Admin(t, "delete", "clusterrolebinding", "system:service-account-issuer-discovery").Output(t)
	harness.Eventually(t, "the keys to be hidden", func() error {
		if reply, err := cluster.API(hubToken).Do(http.MethodGet, "/openid/v1/jwks", ""); reply.Status != http.StatusForbidden {
			return fmt.Errorf("status %d: %w", reply.Status, err)
		}
		return nil
	})
	hub.Kill()
	hub = harness.StartHub(t, site)
	want(podToken("k8s-config", "second", forHub), 200, `"pod":"second"`)
	refusals()
	want(forged, 400, "the API server says")
}

// legacyToken is what the token controller, which does not run here, would put
// in a Secret of the account. The API server itself accepts it.
func legacyToken(t *testing.T, cluster *harness.Cluster) string {
	t.Helper()
	const prefix = "kubernetes.io/serviceaccount/"
	uid := cluster.Admin(t, "get", "serviceaccount", "k8s-config", "--namespace=iac", "--output=jsonpath={.metadata.uid}").Output(t)
	signer := testkit.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: cluster.ServiceAccountKey(t)}, nil))
	token := testkit.Must(jwt.Signed(signer).Claims(map[string]any{
		"iss": "kubernetes/serviceaccount", "sub": "system:serviceaccount:iac:k8s-config", prefix + "namespace": "iac",
		prefix + "secret.name": "legacy", prefix + "service-account.name": "k8s-config", prefix + "service-account.uid": uid,
	}).Serialize())
	cluster.Apply(t, fmt.Sprintf("apiVersion: v1\nkind: Secret\ntype: kubernetes.io/service-account-token\nstringData: {token: %s}\n"+
		"metadata: {namespace: iac, name: legacy, annotations: {kubernetes.io/service-account.name: k8s-config}}", token))
	cluster.AwaitTrust(t, token)
	return token
}
