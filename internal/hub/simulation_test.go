package hub_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

var seeds = flag.Int("seeds", 6, "how many runs of the simulation to make")

// A simulation has callers who keep their grants, while all around them the settings change
// and one server or the log fails at a time.
type simulation struct {
	*world
	random *rand.Rand
	// base is the settings without the edits that are in force.
	base    string
	inForce []bool
	// admitsTenant is whether the last settings that could be read grant anything to the namespace tenant.
	admitsTenant bool
	served       atomic.Int64
}

const tenantsGrant = "    - {name: tenant, caller: cluster, match: {namespace: tenant}, targets: [kubernetes]}\n"

// edits each put a line after another. None changes what the steady callers use.
var edits = [][2]string{
	{"  grants:\n", tenantsGrant},
	{"  grants:\n", "    - {name: mistyped, caller: cluster, match: {namespase: iac}, targets: [argocd]}\n"},
	{"targets:\n", "  added: {audience: forgejo}\n"},
	{"  callers:\n", "    other: {kind: oidc, issuer_url: https://other.example.com}\n"},
	{"log_format: json\n", "log_volume: debug\n"},
}

func TestASimulatedHubFailsNoRequestAndLogsEach(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			inWorld(t, nil, func(w *world) {
				s := &simulation{
					world: w, random: rand.New(rand.NewPCG(seed, 0)), base: testkit.Read(w.File), inForce: make([]bool, len(edits)),
				}
				s.run(120)
			})
		})
	}
}

func (s *simulation) run(rounds int) {
	var reached atomic.Int64
	s.Service.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if n := reached.Add(1); int64(s.log.count("forwarding")) < n {
			s.t.Errorf("call %d reached the service before its line was written", n)
		}
		answerAndClose(w, r)
	})
	start := time.Now()
	for range rounds {
		logIsOut := s.breakSomething()
		var round sync.WaitGroup
		for range 1 + s.random.IntN(5) {
			call, delay := s.pickCall(), time.Duration(s.random.IntN(3))*time.Second/2
			round.Go(func() { time.Sleep(delay); s.judge(call, logIsOut) })
		}
		if s.random.IntN(2) == 0 {
			time.Sleep(time.Duration(s.random.IntN(3)) * time.Second / 2)
			s.editSomething()
		}
		round.Wait()
		s.strike("", nil)
		time.Sleep(time.Duration(6+s.random.IntN(60)) * time.Second)
		r := s.exchange(s.Cluster.PodToken("tenant", "default", "a", s.URL), "kubernetes")
		if (r.status == http.StatusOK) != s.admitsTenant {
			s.t.Errorf("the tenant got %d, with the edits %v", r.status, s.inForce)
		}
	}
	// A token is renewed after at least six of its fifteen minutes, and a fault may cost one exchange more.
	due := int(time.Since(start)/(6*time.Minute)) + 1
	for _, client := range []string{"kubernetes", "argocd"} {
		if exchanges := s.Kanidm.Exchanges(client); exchanges > due+1 {
			s.t.Errorf("%d exchanges for %s, where %d were due", exchanges, client, due)
		}
	}
	if s.struck < rounds/10 || s.served.Load() < int64(rounds) {
		s.t.Errorf("only %d faults struck, and %d requests were served", s.struck, s.served.Load())
	}
}

// breakSomething reports whether it has put the log out for long.
func (s *simulation) breakSomething() (logIsOut bool) {
	switch kind := s.random.IntN(10); {
	case kind < 2:
		logIsOut = s.random.IntN(2) == 0
		length := map[bool]time.Duration{false: time.Second, true: 5 * time.Second}[logIsOut]
		[]func(time.Duration){s.log.stall, s.log.fill}[kind](length)
	case kind < 5: // Of all the steps, nearly every round has this one.
		s.strike("/tokenreviews", s.pickMishap())
	default:
		s.strike(steps[s.random.IntN(len(steps))], s.pickMishap())
	}
	return logIsOut
}

func (s *simulation) pickMishap() mishap {
	return mishaps[slices.Sorted(maps.Keys(mishaps))[s.random.IntN(len(mishaps))]]
}

func (s *simulation) editSomething() {
	toggled, settings := s.random.IntN(len(edits)), s.base
	s.inForce[toggled] = !s.inForce[toggled]
	for i, edit := range edits {
		if s.inForce[i] {
			settings = strings.Replace(settings, edit[0], edit[0]+edit[1], 1)
		}
	}
	// While the file is bad, a grant can be taken away but not added.
	isBad := s.inForce[len(edits)-1]
	s.admitsTenant = s.inForce[0] && (s.admitsTenant || !isBad)
	s.Write("hub.yaml", settings)
	_ = s.hub.Reload() // Some edits are meant to be bad.
}

func (s *simulation) pickCall() func() reply {
	pod, job := s.PodToken(fmt.Sprint("runner-", s.random.IntN(4))), s.JobToken()
	return []func() reply{
		func() reply { return s.exchange(pod, "kubernetes") },
		func() reply { return s.get("/v1/targets", pod) },
		func() reply { return s.exchange(job, "argocd") },
		func() reply { return s.get("/proxy/forgejo/api/v1/user", job) },
	}[s.random.IntN(4)]
}

func (s *simulation) judge(call func() reply, logIsOut bool) {
	r := call()
	if logIsOut && r.status == http.StatusServiceUnavailable && strings.Contains(r.body, "log is not being written") {
		return
	}
	s.want(r, http.StatusOK)
	s.served.Add(1)
	lines := slices.DeleteFunc(s.log.of(r.id()), func(line logLine) bool { return !line.Audit })
	if len(lines) != 1 || lines[0].Result != "granted" {
		s.t.Errorf("a request was answered with these audit lines written: %+v", lines)
	}
}

// The simulation draws faults by chance, and this test tries every one, on a hub that has just started.
func TestOneFaultAtAnyStepIsNoCause(t *testing.T) {
	for _, step := range steps {
		for name, fault := range mishaps {
			t.Run(name+" at "+step, func(t *testing.T) {
				t.Parallel()
				inWorld(t, nil, func(w *world) {
					w.strike(step, fault)
					w.want(w.exchange(w.PodToken("a"), "kubernetes"), http.StatusOK)
					if w.want(w.exchange(w.JobToken(), "argocd"), http.StatusOK); w.struck != 1 {
						w.t.Error("the hub never took that step")
					}
				})
			})
		}
	}
}

func TestNothingIsGivenWhileTheLogIsOut(t *testing.T) {
	for name, putOut := range map[string]func(*logFile, time.Duration){
		"a stalled reader": (*logFile).stall, "a full disk": (*logFile).fill,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inWorld(t, nil, func(w *world) {
				var reached atomic.Int64
				w.Service.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { reached.Add(1); answerAndClose(w, r) })
				job := w.JobToken()
				for _, call := range []func() reply{
					func() reply { return w.exchange(job, "argocd") }, func() reply { return w.get("/proxy/forgejo/", job) },
				} {
					putOut(w.log, time.Minute)
					first := w.want(call(), http.StatusServiceUnavailable, "log is not being written")
					for range 1000 {
						w.want(call(), http.StatusServiceUnavailable)
					}
					w.want(w.get("/readyz", ""), http.StatusServiceUnavailable)
					if time.Sleep(time.Minute); reached.Load() > 0 {
						w.t.Error("a call reached the service")
					}
					if lines := w.log.of(first.id()); len(lines) != 2 || lines[1].Result != "log_unavailable" {
						w.t.Errorf("the line that came too late was not taken back: %+v", lines)
					}
					w.want(w.get("/readyz", ""), http.StatusOK)
					w.want(call(), http.StatusOK)
				}
			})
		})
	}
}

func TestAnEditTouchesOnlyWhatItChanges(t *testing.T) {
	t.Parallel()
	const many = 100
	prepare := func(site *hubtest.Site) {
		var targets, names strings.Builder
		for i := range many {
			fmt.Fprintf(&targets, "  t%d: {audience: forgejo}\n", i)
			fmt.Fprintf(&names, "t%d, ", i)
		}
		site.Edit("targets:\n", "targets:\n"+targets.String())
		site.Edit("[argocd, ", "["+names.String()+"argocd, ")
	}
	inWorld(t, prepare, func(w *world) {
		job, pod := w.JobToken(), w.PodToken("a")
		useAll := func(wantExchanges int) {
			w.t.Helper()
			for i := range many {
				w.want(w.exchange(job, fmt.Sprint("t", i)), http.StatusOK)
			}
			w.want(w.exchange(pod, "kubernetes"), http.StatusOK)
			exchanges, fetches, reviews := w.Kanidm.Exchanges("forgejo"), w.Jobs.KeyFetches(), w.Cluster.Reviews()
			if exchanges != wantExchanges || fetches != 1 || reviews != 1 {
				w.t.Errorf("%d exchanges, want %d; %d fetches of keys; %d reviews", exchanges, wantExchanges, fetches, reviews)
			}
		}
		useAll(many)
		w.Kanidm.Intercept(testkit.On("", testkit.Reply(http.StatusServiceUnavailable, "")))
		for _, edit := range edits {
			w.edit(edit[0], edit[0]+edit[1])
			useAll(many)
		}
		w.Kanidm.Intercept(nil)
		w.edit(edits[len(edits)-1][1], "")
		w.edit("t7: {", "t7: {token: access, ")
		useAll(many + 1)

		w.Write("api-token", w.Kanidm.Grant(testkit.Account, "forgejo"))
		if time.Sleep(time.Minute); w.Kanidm.Exchanges("forgejo") != many+1 {
			w.t.Errorf("a new API token cost an idle hub %d exchanges", w.Kanidm.Exchanges("forgejo")-many-1)
		}
	})
}

func TestAnOldGrantNeverYieldsANewTargetsToken(t *testing.T) {
	t.Parallel()
	inWorld(t, nil, func(w *world) {
		w.strike("/tokenreviews", mishaps["a hang"])
		replies := make(chan reply)
		go func() { replies <- w.exchange(w.PodToken("a"), "kubernetes") }()
		time.Sleep(time.Second)
		w.Edit("namespace: iac", "namespace: admins")
		w.edit("kubernetes: {", "kubernetes: {audience: forgejo, ")
		w.want(<-replies, http.StatusBadRequest, "invalid_target")
	})
}
