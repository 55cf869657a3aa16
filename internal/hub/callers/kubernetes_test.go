package callers_test

import (
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/hub/callers"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const keysPath, reviewPath = "/jwks", "/tokenreviews"

func TestAPodIsAcceptedUntilItIsDeleted(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		token := w.podToken("runner")
		want := callers.Identity{
			Caller: "cluster", Subject: "system:serviceaccount:iac:root", Claims: grants.PodClaims("iac", "root", "runner"),
		}
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() {
				got, err := w.verify(token)
				if got.Expiry = (time.Time{}); err != nil || !reflect.DeepEqual(got, want) {
					t.Errorf("got %+v, %v", got, err)
				}
			})
		}
		calls.Wait()
		w.cluster.DeletePod("runner")
		time.Sleep(10 * time.Second)
		for range 100 {
			w.wantRefused(token, "invalid bearer token")
		}
		if reviews := w.cluster.Reviews(); reviews != 2 {
			t.Errorf("%d reviews, want one before and one after", reviews)
		}
	})
}

func TestTokensThatNeverReachTheAPIServer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		const account, pod = `"sub":"system:serviceaccount:iac:root"`, `"kubernetes.io":{"pod":{"name":"a"}}`
		expiry := time.Now().Add(time.Hour).Unix()
		for token, reason := range map[string]string{
			w.cluster.Sign(`{"iss":"kubernetes/serviceaccount",` + account + `}`):                            "its audience",
			w.cluster.PodToken("iac", "root", "a", "https://kubernetes.default.svc"):                         "its audience",
			w.cluster.Sign(fmt.Sprintf(`{%s,"aud":%q,"exp":%d}`, account, audience, expiry)):                 "not bound to a pod",
			w.cluster.Sign(fmt.Sprintf(`{%s,%s,"aud":[%q,"api"],"exp":%d}`, account, pod, audience, expiry)): "other audiences",
			w.cluster.Sign(fmt.Sprintf(`{%s,%s,"aud":%q,"exp":1}`, account, pod, audience)):                  "expired",
			w.cluster.Sign(fmt.Sprintf(`{"sub":"admin",%s,"aud":%q,"exp":%d}`, pod, audience, expiry)):       "no caller has",
			testkit.NewCluster().PodToken("iac", "root", "a", audience):                                      "none of the issuer's keys",
			withPart(w.podToken("a"), 2, encode("forged")):                                                   "none of the issuer's keys",
		} {
			w.wantRefused(token, reason)
		}
		if reviews := w.cluster.Reviews(); reviews != 0 {
			t.Errorf("%d reviews", reviews)
		}
	})
}

func TestOnlyAFullReviewAdmits(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		for change, reason := range map[[2]string]string{
			{`"authenticated":true`, `"authenticated":false`}: "the API server says",
			{audience, "https://kubernetes.default.svc"}:      "did not confirm its audience",
			{"pod-name", "node-name"}:                         "as a pod's",
			{"iac:root", "iac:other"}:                         "as a pod's",
			{"system:serviceaccount:", "oidc:"}:               "as a pod's",
		} {
			w.intercept = func(reply http.ResponseWriter, r *http.Request, cluster http.Handler) {
				cluster.ServeHTTP(replacer{reply, change[0], change[1]}, r)
			}
			w.wantRefused(w.podToken(encode(change[0])), reason)
		}
	})
}

func TestAFailingAPIServerIsAnOutage(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		token := w.podToken("runner")
		for cause, handler := range map[string]http.HandlerFunc{
			"create tokenreviews": testkit.Reply(http.StatusForbidden, `{}`), "no answer in time": testkit.Hang, "HTTP 502": testkit.Echo,
		} {
			w.intercept = testkit.On(reviewPath, handler)
			w.wantOutage(token, cause)
			time.Sleep(time.Second)
		}
		w.intercept = nil
		w.wantAccepted(token)
	})
}

func TestTheAPIServersAudienceCannotBeTheHubs(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.cluster.HubToken = w.podToken("hub")
		testkit.Write(t, w.tokenFile, w.cluster.HubToken)
		w.wantOutage(w.podToken("runner"), "an audience of the API server")
	})
}

func TestStrangersDoNotStarveGrantedPods(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for i := range 400 {
			_, _ = w.verify(w.cluster.PodToken("tenant", "default", strconv.Itoa(i), audience))
		}
		if reviews := w.cluster.Reviews(); reviews != 200 {
			t.Errorf("%d reviews for strangers", reviews)
		}
		w.wantAccepted(w.podToken("new"))
	})
}

func TestAClusterThatHidesItsKeys(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.intercept = testkit.On(keysPath, testkit.Reply(http.StatusForbidden, `{}`))
		known := w.podToken("known")
		w.wantAccepted(known)
		w.wantRefused(withPart(known, 2, encode("forged")), "invalid bearer token")
		time.Sleep(time.Minute)
		before := w.cluster.Reviews()
		for i := range 400 {
			if _, err := w.verify(withPart(known, 2, encode(strconv.Itoa(i)))); err == nil {
				t.Fatal("a forgery passed")
			}
		}
		if reviews := w.cluster.Reviews() - before; reviews != 200 {
			t.Errorf("%d reviews for forgeries", reviews)
		}
		w.wantAccepted(known)
	})
}

func TestEachClusterSeesOnlyItsOwnTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := testkit.NewCluster()
		w := newWorld(t, clusterConfig("other", other))
		w.intercept = testkit.On(keysPath, testkit.Reply(http.StatusNotFound, `{}`))
		if id := w.wantAccepted(other.PodToken("iac", "root", "a", audience)); id.Caller != "other" {
			t.Errorf("got %+v", id)
		}
		w.wantOutage(w.podToken("a"), "does not show the hub")
		time.Sleep(time.Minute)
		w.intercept = nil
		if id := w.wantAccepted(w.podToken("a")); id.Caller != "cluster" || other.Reviews() != 1 || w.cluster.Reviews() != 1 {
			t.Errorf("got %+v after %d and %d reviews", id, other.Reviews(), w.cluster.Reviews())
		}
		time.Sleep(time.Minute) // The other cluster's fetch ends.
	})
}
