package grants_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func podGrant(name, account string, m match, targets ...string) grants.Grant {
	return grants.Grant{Name: name, Caller: "cluster", Match: m, Account: account, Targets: targets}
}

func byID(a, b grants.Pair) int { return strings.Compare(a.ID(), b.ID()) }

func TestAccounts(t *testing.T) {
	p := policyOf(t,
		podGrant("root", "writer", match{"namespace": {"iac"}, "pod": {"root"}}, "kubernetes", "argocd", "forgejo"),
		podGrant("again", "writer", match{"namespace": {"iac"}, "pod": {"root"}}, "argocd"),
		podGrant("all", "reader", match{"namespace": {"iac*"}}, "kubernetes", "forgejo"),
		podGrant("legacy", "", match{"namespace": {"old", "iac-old"}}, "kubernetes"))
	granted := func(namespace, pod string) (got []string) {
		for _, d := range p.Granted("cluster", grants.PodClaims(namespace, "runner", pod)) {
			got = append(got, d.ID()+" by "+d.Grant)
		}
		return got
	}
	for pod, want := range map[[2]string][]string{
		{"iac", "planner"}: {"forgejo by all", "kubernetes/reader by all"},
		{"old", "a"}:       {"kubernetes by legacy"},
		// Two accounts for one target give neither. A static target has only one token.
		{"iac", "root"}:  {"argocd/writer by root", "forgejo by root"},
		{"iac-old", "a"}: {"forgejo by all"},
	} {
		if got := granted(pod[0], pod[1]); !slices.Equal(got, want) {
			t.Errorf("%s gets %q, want %q", pod, got, want)
		}
	}
	conflict := p.Decide("cluster", grants.PodClaims("iac", "runner", "root"), "kubernetes")
	if conflict.IsGranted() || conflict.Account != "" {
		t.Errorf("got %+v", conflict)
	}
	testkit.WantIn(t, conflict.Refusal, "root and all give kubernetes as different accounts")
	if got := fmt.Sprint(slices.SortedFunc(maps.Keys(p.Pairs()), byID)); got != "[{argocd writer} {forgejo } {kubernetes } {kubernetes reader} {kubernetes writer}]" {
		t.Errorf("the pairs are %s", got)
	}
}

func TestARefusalNamesTheNearestGrant(t *testing.T) {
	p := policyOf(t,
		podGrant("far", "", match{"namespace": {"a"}, "service_account": {"b"}, "pod": {"c"}}, "kubernetes"),
		podGrant("near", "", match{"namespace": {"iac"}, "service_account": {"b"}, "pod": {"c"}}, "kubernetes"),
		podGrant("nearer", "", match{"namespace": {"iac"}, "pod": {"c"}}, "argocd"))
	for target, want := range map[string]grants.Decision{
		"kubernetes": {
			Unmet:   []string{"pod", "service_account"},
			Refusal: `near does not apply: pod is "p", not "c"; service_account is "s", not "b"`,
		},
		"":        {Unmet: []string{"pod"}, Refusal: `nearer does not apply: pod is "p", not "c"`},
		"forgejo": {Refusal: "no grant of this caller has the target"},
	} {
		want.Target = target
		if got := p.Decide("cluster", grants.PodClaims("iac", "s", "p"), target); !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestANameAdmitsNoTokenThatHasAnID(t *testing.T) {
	const ids = `"repository_id":"42","repository_owner_id":"7","repository":"infra/iac","repository_owner":"infra"`
	const addID = "add `repository_id: \"42\"` to its match"
	for _, c := range []struct{ name, caller, claim, value, claims, refusal string }{
		{"a token without IDs", "ci", "repository", "infra/iac", `"repository":"infra/iac"`, ""},
		{"a name", "ci", "repository", "infra/iac", ids, addID},
		{"an owner's name", "github", "repository_owner", "infra", ids, addID},
		{"a trusted name", "own", "repository", "infra/iac", ids, ""},
		{"a trusted name in sub", "own", "sub", "repo:infra/*", ids + `,"sub":"repo:infra/iac:pull_request"`, ""},
		{"an owner's ID", "ci", "repository_owner_id", "7", ids, ""},
		{"names in sub", "ci", "sub", "repo:infra/iac:*", ids + `,"sub":"repo:infra/iac:ref:a"`, addID},
		{"Forgejo's IDs in sub", "ci", "sub", "repo:infra-7/iac-42:*", ids + `,"sub":"repo:infra-7/iac-42:ref:a"`, ""},
		{"GitHub's IDs in sub", "github", "sub", "repo:infra@7/*", ids + `,"sub":"repo:infra@7/iac@42:ref:a"`, ""},
		{"an ID's claim in sub", "github", "sub", "repository_id:42:*", ids + `,"sub":"repository_id:42:ref:a"`, ""},
		// A repository that keeps Forgejo 15's form of sub can be renamed to look like the newer form.
		{"a name that looks like an ID", "ci", "sub", "repo:infra-7/iac-42:*",
			`"repository_id":"9","repository_owner_id":"8","repository_owner":"infra-7","sub":"repo:infra-7/iac-42:ref:a"`,
			"add `repository_id: \"9\"`"},
		{"a project's path", "gitlab", "project_path", "a/b", `"project_id":"5","project_path":"a/b"`,
			"add `project_id: \"5\"`"},
		{"a path in sub", "gitlab", "sub", "project_path:a/b:*", `"project_id":"5","sub":"project_path:a/b:x"`,
			"add `project_id"},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := match{c.claim: {c.value}, "event_name": {"push"}}
			p := policyOf(t, grants.Grant{Name: "g", Caller: c.caller, Match: m, Targets: targets})
			d := p.Decide(c.caller, parseClaims(t, `{"event_name":"push",`+c.claims+"}"), "argocd")
			if d.IsGranted() != (c.refusal == "") || !strings.Contains(d.Refusal, c.refusal) {
				t.Errorf("got %+v", d)
			}
		})
	}
}

func parseClaims(t testing.TB, payload string) jwt.Claims {
	claims := jwt.ParseClaims([]byte(payload))
	if claims == nil {
		t.Fatal("the claims are not an object")
	}
	return claims
}

func TestRandomGrantsAreDecidedAsTheyAreExplained(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range 200 {
		var list []grants.Grant
		for i := range 12 {
			m := match{}
			for _, claim := range []string{"namespace", pick("pod", "service_account"), pick("pod", "namespace")} {
				m[claim] = append(m[claim], pick("a", "ab", "b", "c", "a*"))
			}
			list = append(list, podGrant(fmt.Sprint("g", i), "", m, pick(targets...)))
		}
		p := policyOf(t, list...)
		for range 10 {
			wantAgreement(t, p, "cluster", grants.PodClaims(pick("a", "ab", "b"), pick("a", "b", "d"), pick("ab", "c")))
		}
	}
}

func BenchmarkDecideAmong4000Grants(b *testing.B) {
	var list []grants.Grant
	for i := range 4000 {
		name := fmt.Sprint("root-", i)
		list = append(list, podGrant(name, name, match{"namespace": {"iac"}, "service_account": {name}}, "kubernetes"))
	}
	p := policyOf(b, list...)
	for name, account := range map[string]string{"granted": "root-3999", "refused": "stranger"} {
		b.Run(name, func(b *testing.B) {
			claims := grants.PodClaims("iac", account, "pod")
			for b.Loop() {
				if d := p.Decide("cluster", claims, "kubernetes"); d.IsGranted() != (name == "granted") {
					b.Fatal(d)
				}
			}
		})
	}
}

// Every request reads all grants, and so does each open stream once a second.
func TestGrantsThatDoNotApplyCostNoMemory(t *testing.T) {
	var list []grants.Grant
	for i := range 1000 {
		name := fmt.Sprint("root-", i)
		list = append(list, podGrant(name, name, match{"namespace": {name}, "service_account": {name}}, "kubernetes"))
	}
	p := policyOf(t, list...)
	for _, name := range []string{"root-999", "stranger"} {
		claims := grants.PodClaims(name, name, "pod")
		if n := testing.AllocsPerRun(3, func() { p.Decide("cluster", claims, "kubernetes") }); n > 50 {
			t.Errorf("deciding on %s takes %.0f allocations", name, n)
		}
	}
}
