package hub_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/cluster"
	"github.com/tokenbroker/tokenbroker/internal/devissuer"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/hub"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/hubwire"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// withOwnKeys gives a site a state, the hub's own certificate, and a signed target. Jobs use that as the
// account robot, and pods as themselves.
func withOwnKeys(s *hubtest.Site) {
	s.Edit("  tls_cert_file: tls.crt\n  tls_key_file: tls.key\n", "  state: {dir: state}\n")
	s.Edit("targets:\n", "targets:\n  forge: {provider: forgejo, signed: true, audience: 'u:7:a'}\n")
	s.Edit("  grants:\n", `  grants:
    - {name: job, caller: ci, match: {repository_id: "42", ref: refs/heads/master, event_name: push},
       account: robot, targets: [forge]}
    - {name: pod, caller: cluster, match: {namespace: iac}, targets: [forge]}
`)
	s.CAFile = filepath.Join(stateDir(s), "ca.crt")
}

func stateDir(s *hubtest.Site) string { return filepath.Join(s.Kanidm.Home, "state") }

func editState(t *testing.T, s *hubtest.Site, edit func(*state.Document)) {
	t.Helper()
	testkit.Check(t, state.New(state.Folder(stateDir(s))).Update(t.Context(), func(d *state.Document) error {
		edit(d)
		return nil
	}))
}

// startHub runs a hub on a site that the test has prepared. The client leads to its socket.
func startHub(t *testing.T, s *hubtest.Site, own *cluster.Cluster) (*hub.Hub, client.Client) {
	t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	dir := testkit.Dir(t)
	h := testkit.Must(hub.Start(ctx, testkit.Must(s.Load()), hub.Options{
		Load: s.Load, Log: slog.New(slog.DiscardHandler), Dir: files.Dir(dir), Cluster: own,
	}))
	t.Cleanup(func() { stop(); testkit.Check(t, h.Wait()) })
	return h, client.Client{Dir: dir}
}

func TestForgejoTakesSignedTokensAcrossRotationsAndAnOutage(t *testing.T) {
	t.Parallel()
	inWorld(t, withOwnKeys, func(w *world) {
		t := w.t
		forge := testkit.Integration{Issuer: w.URL, Audience: "u:7:a", Subject: "robot", Transport: w}
		signed := func(callersToken string) string {
			return decode[hubwire.Token](t, w.want(w.exchange(callersToken, "forge"), http.StatusOK).body).AccessToken
		}
		headers := map[string]bool{}
		work := func() {
			for range 30 {
				token := signed(w.JobToken())
				testkit.Check(t, forge.Verify(token))
				headers[token[:strings.Index(token, ".")]] = true
				time.Sleep(time.Minute)
			}
		}
		// Each period is cut short to its last quarter of an hour, which is longer than Forgejo's cache.
		for period := range 4 {
			editState(t, w.Site, func(d *state.Document) {
				skipped := time.Until(signing.NextRotation(*d)) - 15*time.Minute
				for i := range d.SigningKeys {
					d.SigningKeys[i].Created = d.SigningKeys[i].Created.Add(-skipped)
				}
			})
			if period == 2 {
				w.hub.FollowState()
				testkit.Check(t, os.Rename(stateDir(w.Site), stateDir(w.Site)+".away"))
				work()
				testkit.Check(t, os.Rename(stateDir(w.Site)+".away", stateDir(w.Site)))
			}
			work()
		}
		if len(headers) != 4 || w.log.count("cannot read the state or save the next keys, and keeps trying") != 1 {
			t.Errorf("%d keys signed, or the outage was not logged once", len(headers))
		}

		pods := signed(w.PodToken("runner"))
		if forge.Verify(pods) == nil {
			t.Error("a grant without an account got the other grant's")
		}
		forge.Subject = "system:serviceaccount:iac:k8s-config"
		testkit.Check(t, forge.Verify(pods))
	})
}

func TestNoCallerGetsAnothersSubject(t *testing.T) {
	t.Parallel()
	inWorld(t, withOwnKeys, func(w *world) {
		w.edit("{name: pod, caller: cluster, match: {namespace: iac},",
			`{name: pod, caller: ci, match: {repository_id: "43", ref: refs/heads/master, event_name: push},`)
		for subject, status := range map[string]int{"other": http.StatusOK, "robot": http.StatusServiceUnavailable} {
			job := devissuer.PushJob()
			job["repository_id"], job["sub"] = "43", subject
			w.want(w.exchange(w.Jobs.Token(job, w.URL), "forge"), status)
		}

		w.Edit("  grants:\n", "  grants:\n    - {caller: cluster, match: {namespace: iac}, targets: [forge]}\n")
		testkit.WantIn(w.t, fmt.Sprint(testkit.Must(w.Load()).Hub.BadGrants), "could not tell their subjects apart")
		w.Edit("'u:7:a'", w.URL)
		_, err := w.Load()
		testkit.WantIn(w.t, fmt.Sprint(err), "has hub.url as its audience")
	})
}

func TestTheCertificateAndItsAuthorityChangeUnderRunningCallers(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, "127.0.0.1:0")
	withOwnKeys(site)
	h, _ := startHub(t, site, nil)
	var served atomic.Pointer[x509.Certificate]
	var callers sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer callers.Wait()
	defer stop()
	form := hubtest.Form(site.JobToken(), "forge")
	for _, dialsAnew := range []bool{true, false} {
		// This is how a sidecar reaches the hub. It gets no second try here.
		web := transport.NewPool(transport.Route{CAFile: site.CAFile}, func(t *http.Transport) {
			t.DisableKeepAlives = dialsAnew
		})
		callers.Go(func() {
			defer web.CloseIdleConnections()
			for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
				reply, err := (&http.Client{Transport: web}).PostForm("https://"+h.Addr+"/token", form)
				if err != nil {
					t.Error(err)
					continue
				}
				if body, _ := io.ReadAll(reply.Body); reply.Body.Close() != nil || reply.StatusCode != http.StatusOK {
					t.Errorf("%s", body)
				}
				if dialsAnew {
					served.Store(reply.TLS.PeerCertificates[0])
				}
			}
		})
	}
	// next makes a change, and waits until callers get another certificate.
	next := func(change func()) (old, renewed *x509.Certificate) {
		old = served.Load()
		change()
		testkit.Eventually(t, "a new certificate", func() bool {
			issued := h.Leaf()
			return issued.Equal(served.Load()) && !issued.Equal(old)
		})
		return old, served.Load()
	}
	leave := func(left time.Duration) func() {
		return func() {
			editState(t, site, func(d *state.Document) {
				d.Authorities[0].Created = time.Now().Add(left - signing.AuthorityLife)
			})
			h.FollowState()
		}
	}
	sameAuthority := func(a, b *x509.Certificate) bool { return bytes.Equal(a.AuthorityKeyId, b.AuthorityKeyId) }
	next(func() {})
	if !sameAuthority(next(h.FollowState)) {
		t.Error("a renewal changed the authority")
	}
	if !sameAuthority(next(leave(signing.Overlap-time.Hour))) || strings.Count(testkit.Read(site.CAFile),
		"BEGIN") != 2 {
		t.Error("the next authority must be published, and not yet used")
	}
	if sameAuthority(next(leave(signing.CertificateLife - time.Hour))) {
		t.Error("an authority issued a certificate that outlasts it")
	}
}

func TestAStartWithoutTheState(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, "127.0.0.1:0")
	withOwnKeys(site)
	unreadable := filepath.Join(stateDir(site), "state.json")
	testkit.Check(t, os.MkdirAll(unreadable, 0o700))
	h, socket := startHub(t, site, nil)
	isReady := func() bool {
		reply, err := http.Get("http://" + h.MetricsAddr + "/readyz")
		testkit.Check(t, err)
		defer reply.Body.Close()
		return reply.StatusCode == http.StatusOK
	}
	if isReady() {
		t.Error("ready without a certificate")
	}
	if _, err := tls.Dial("tcp", h.Addr, nil); err == nil || !strings.Contains(err.Error(), "remote error") {
		t.Errorf("a handshake without a certificate gave %v", err)
	}
	testkit.WantIn(t, examine(t, socket), "fail state: cannot use the hub's state",
		"fail certificate: the hub has no certificate")

	testkit.Check(t, os.Remove(unreadable))
	h.FollowState()
	testkit.Eventually(t, "the hub to be ready", isReady)

	// A new name gets an authority of its own.
	site.Edit("url: "+site.URL, "url: https://localhost")
	testkit.Check(t, h.Reload())
	h.FollowState()
	testkit.Eventually(t, "a certificate for the new name", func() bool {
		web := transport.NewPool(transport.Route{CAFile: site.CAFile, ServerName: "localhost"}, nil)
		defer web.CloseIdleConnections()
		_, err := transport.Send(t.Context(), web, transport.Request{URL: "https://" + h.Addr + "/healthz"})
		return err == nil
	})
}

func TestANewCAFromFilesIsPublishedAtOnce(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, "127.0.0.1:0")
	var patches testkit.Log
	h, _ := startHub(t, site, &cluster.Cluster{
		URL: "https://cluster.example.com", Namespace: "auth", TokenFile: site.Write("own.token", "token"),
		Transport: testkit.InProcess(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(&patches, r.Body)
			testkit.Reply(http.StatusOK, "{}")(w, r)
		}),
	})
	for _, roots := range []string{"the first CA", "the second CA"} {
		site.Write("ca.crt", roots)
		site.RenewCertificate()
		testkit.Check(t, h.Reload())
		reloaded := time.Now()
		testkit.Eventually(t, "a copy of "+roots, func() bool { return strings.Contains(patches.String(), roots) })
		if waited := time.Since(reloaded); waited > 30*time.Second {
			t.Fatalf("callers lacked %s for %s", roots, waited)
		}
	}
}

func TestTheCAGoesToEachGrantedNamespace(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*hubtest.Site){
		"its own":           withOwnKeys,
		"the chain's end":   func(*hubtest.Site) {},
		"beside the others": func(s *hubtest.Site) { s.CAFile = s.Write("ca.crt", "from cert-manager") },
	} {
		t.Run(name, func(t *testing.T) {
			site := hubtest.NewSite(t, "127.0.0.1:0")
			prepare(site)
			var copies sync.Map
			h, _ := startHub(t, site, &cluster.Cluster{
				URL: "https://cluster.example.com", Namespace: "auth", TokenFile: site.Write("own.token", "token"),
				Transport: testkit.InProcess(func(w http.ResponseWriter, r *http.Request) {
					var patch struct{ Data map[string]string }
					_ = json.NewDecoder(r.Body).Decode(&patch) // Anything else leaves no copy.
					copies.Store(r.URL.Path, patch.Data["ca.crt"])
					testkit.Reply(http.StatusOK, "{}")(w, r)
				}),
			})
			for _, namespace := range []string{"auth", "iac", "added"} {
				if namespace == "added" { // A new root does not wait for the next minute.
					site.Edit("namespace: iac", "namespace: added")
					testkit.Check(t, h.Reload())
				}
				testkit.Eventually(t, "a copy in "+namespace, func() bool {
					roots, _ := copies.Load("/api/v1/namespaces/" + namespace + "/configmaps/tokenbroker-hub-ca")
					return roots == testkit.Read(site.CAFile)
				})
			}
		})
	}
}
