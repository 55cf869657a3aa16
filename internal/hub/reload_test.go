package hub_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestAnEditOfAGrantTakesEffectAndCostsNoExchange(t *testing.T) {
	f := start(t)
	job, pod := f.JobToken(), f.PodToken("a")
	f.want(f.exchange(job, "argocd"), 200)
	f.Edit("targets: [kubernetes]", "targets: [argocd]")
	testkit.Eventually(t, "the edit to be noticed", func() bool { return f.exchange(pod, "argocd").status == 200 })
	f.want(f.exchange(pod, "kubernetes"), 400, "invalid_target")
	f.want(f.exchange(job, "argocd"), 200)
	if exchanges, fetches := f.Kanidm.Exchanges("argocd"), f.Jobs.KeyFetches(); exchanges != 1 || fetches != 1 {
		t.Errorf("%d exchanges and %d fetches of keys", exchanges, fetches)
	}
}

func TestAChangedTargetNeverServesItsOldToken(t *testing.T) {
	f := start(t)
	f.want(f.exchange(f.JobToken(), "argocd"), 200)
	f.Edit("argocd: {", "argocd: {audience: forgejo, ")
	testkit.Check(t, f.Server.Reload())
	if f.want(f.exchange(f.JobToken(), "argocd"), 200); f.Kanidm.Exchanges("forgejo") != 1 {
		t.Error("the token is of the old audience")
	}
}

func TestABadEditKeepsTheLastGoodState(t *testing.T) {
	f := start(t)
	good, pod := testkit.Read(f.File), f.PodToken("a")
	head, _, _ := strings.Cut(good, "hub:\n")
	for content, cause := range map[string]string{
		strings.Replace(good, "hub:\n", "hub:\n  lisen: a\n", 1): "unknown setting",
		good + "\t{": "not valid YAML",
		head:         "no hub section",
		"":           "no targets",
	} {
		f.Write("hub.yaml", content)
		if f.Server.Reload() == nil {
			t.Errorf("accepted:\n%s", content)
		}
		testkit.WantIn(t, f.Log.String(), "the last good state stays", cause)
		testkit.WantIn(t, f.metrics(), "\ntokenbroker_hub_settings_valid 0")
		f.want(f.exchange(pod, "kubernetes"), 200)
		f.want(f.exchange(f.Cluster.PodToken("tenant", "k8s-config", "a", f.URL), "kubernetes"), 400)
	}

	f.RenewCertificate()
	f.client = f.Client()
	testkit.Eventually(t, "the certificate to be renewed in spite of the settings", func() bool { return f.get("/healthz", "").status == 200 })
	f.Write("hub.yaml", good)
	testkit.Eventually(t, "the alert to clear", func() bool { return strings.Contains(f.metrics(), "\ntokenbroker_hub_settings_valid 1") })
}

func TestABadCertificateKeepsTheLastGoodOne(t *testing.T) {
	f := start(t)
	key := testkit.Read(f.Kanidm.Home + "/tls.key")
	f.Write("tls.key", "not a key")
	f.Edit("targets: [kubernetes]", "targets: [argocd]")
	if err := f.Server.Reload(); err == nil || !strings.Contains(err.Error(), "certificate and its key: tls: ") {
		t.Fatalf("got %v", err)
	}
	f.want(f.exchange(f.PodToken("a"), "kubernetes"), 400, "invalid_target")
	f.Write("tls.key", "\ufeff"+strings.ReplaceAll(key, "\n", "\r\n"))
	testkit.Check(t, f.Server.Reload())
}

func TestADrainingHubServesOnAndARequestOutlastsTheStop(t *testing.T) {
	f := start(t)
	f.Server.Drain()
	f.want(f.get("/readyz", ""), 503)
	f.want(f.send("GET", "http://"+f.Server.MetricsAddr+"/readyz", ""), 503)
	f.want(f.get("/healthz", ""), 200)
	response, err := f.client.Get(f.URL + "/healthz")
	testkit.Check(t, err)
	if _ = response.Body.Close(); !response.Close {
		t.Error("the connection stays open")
	}

	arrived, release, replies := make(chan bool), make(chan bool), make(chan reply)
	f.Service.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		close(arrived)
		<-release
		_, _ = io.WriteString(w, "finished")
	})
	go func() { replies <- f.get("/proxy/forgejo/", f.JobToken()) }()
	<-arrived
	go f.Stop()
	testkit.Eventually(t, "the listener to close", func() bool { return f.get("/healthz", "").status == 0 })
	close(release)
	f.want(<-replies, 200, "finished")
}

func TestABadEditDoesNotKeepARemovedGrantAlive(t *testing.T) {
	for name, mistake := range map[string][2]string{
		"in another grant": {"  grants:\n", "  grants:\n    - {caller: cluster, match: {namespace: a}, targets: [kubernets]}\n"},
		"in a target":      {"argocd: {", "argocd: {urll: a, "},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			job, pod := f.JobToken(), f.PodToken("a")
			f.want(f.exchange(pod, "kubernetes"), http.StatusOK)
			f.Edit("    - {name: root,", "    # {name: root,")
			if f.Edit(mistake[0], mistake[1]); f.Server.Reload() == nil {
				t.Error("the mistake was not reported")
			}
			f.want(f.exchange(pod, "kubernetes"), http.StatusBadRequest, "invalid_target")
			f.want(f.exchange(job, "argocd"), http.StatusOK)
			testkit.WantIn(t, f.metrics(), "\ntokenbroker_hub_settings_valid 0")
		})
	}
}

func TestAnEditThatIsRevertedAfterASignalDoesNotStay(t *testing.T) {
	f := start(t)
	pod := f.PodToken("a")
	isGranted := func() bool { return f.exchange(pod, "argocd").status == 200 }
	f.Edit("targets: [kubernetes]", "targets: [argocd]")
	testkit.Eventually(t, "the first edit to be noticed", isGranted)
	noticed := testkit.Read(f.File)

	f.Write("hub.yaml", strings.ReplaceAll(noticed, "targets: [argocd]", "targets: [kubernetes]"))
	testkit.Check(t, f.Server.Reload())
	f.Write("hub.yaml", noticed)
	testkit.Eventually(t, "the revert to be noticed", isGranted)
}
