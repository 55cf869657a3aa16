package proxy

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func throughHub(spec *target.Spec) {
	spec.Credential.Kind, spec.Credential.Issuer.CA = target.Relayed, spec.CA
	spec.Credential.Exchange.IssuerURL, spec.Credential.Exchange.Audience = spec.URL, spec.Name
}

func TestOnePassingFaultFailsNoCallThatIsSafeToRepeat(t *testing.T) {
	hub := newRig(t, "forgejo", ok)
	atItsLimit := func(w http.ResponseWriter, r *http.Request) { hub.Refuse(w, r, fault.New(Busy, "at its limit", "")) }
	dies := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	large := strings.Repeat("a", maxKeptBody+1)
	type repeatCase struct {
		fault   http.HandlerFunc
		faults  int32
		request string
		isLocal bool
		want    string
	}
	testkit.Concurrently(t, map[string]repeatCase{
		"a limit":                       {atItsLimit, 1, "GET /", false, "200 OK"},
		"a limit, with a body":          {atItsLimit, 1, "POST /\nbody", false, "[body]"},
		"a limit, with a large body":    {atItsLimit, 1, "POST /\n" + large, false, "at its limit"},
		"a limit that lasts":            {atItsLimit, 2, "GET /", false, "at its limit"},
		"429":                           {testkit.Reply(429, ""), 1, "GET /", false, "200 OK"},
		"503 for a write that was sent": {testkit.Reply(503, ""), 1, "POST /\nbody", false, "503"},
		"503 for a delete":              {testkit.Reply(503, ""), 1, "DELETE /", false, "503"},
		"503 with no hub":               {testkit.Reply(503, ""), 1, "GET /", true, "503"},
		"dead":                          {dies, 1, "GET /", false, "200 OK"},
		"dead, with no hub":             {dies, 1, "GET /", true, "200 OK"},
		"dead under a fetch":            {dies, 1, "POST /a/b/git-upload-pack\nwants", false, "[wants]"},
		"dead under a push":             {dies, 1, "POST /a/b/git-receive-pack\npack", false, "502"},
		"dead for good":                 {dies, 2, "GET /", false, "cannot reach"},
	}, func(t *testing.T, c repeatCase) {
		var asked atomic.Int32
		r := newRig(t, "forgejo", func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if asked.Add(1) <= c.faults {
				c.fault(w, r)
			} else {
				fmt.Fprintf(w, "[%s]", body)
			}
		}, func(spec *target.Spec) {
			if !c.isLocal {
				throughHub(spec)
			}
		})
		if reply := r.send(c.request); !strings.Contains(reply, c.want) || asked.Load() > 2 {
			t.Errorf("after %d tries: %.300s", asked.Load(), reply)
		}
	})
}
