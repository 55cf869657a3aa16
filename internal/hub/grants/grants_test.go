package grants_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
)

type match = map[string][]string

var (
	callers = map[string]grants.Caller{
		"cluster": {Kind: grants.Kubernetes},
		"ci":      {Kind: grants.OIDC, IssuerURL: "https://git.example.com/api/actions"},
		"github":  {Kind: grants.OIDC, IssuerURL: "https://token.actions.githubusercontent.com"},
		"other":   {Kind: grants.OIDC, IssuerURL: "https://sso.example.com", OwnerClaims: []string{"groups", "org"}},
		"gitlab":  {Kind: grants.OIDC, IssuerURL: "https://gitlab.com"},
		"own":     {Kind: grants.OIDC, IssuerURL: "https://own.example.com/api/actions", OwnerClaims: []string{"repository"}},
		"agents":  {Kind: grants.OIDC, IssuerURL: "https://agents.example.com", OwnerClaims: []string{"sub"}},
	}
	targets = []string{"argocd", "forgejo", "kubernetes"}
)

func policy(t testing.TB) *grants.Policy {
	return policyOf(t, []grants.Grant{
		{Name: "root", Caller: "cluster", Match: match{"namespace": {"iac"}, "service_account": {"k8s-config"}}, Targets: []string{"kubernetes"}},
		{Name: "teams", Caller: "cluster", Match: match{"namespace": {"team-*"}}, Targets: []string{"forgejo"}},
		{Name: "apply", Caller: "ci", Targets: []string{"forgejo", "argocd"},
			Match: match{"repository_id": {"42"}, "ref": {"refs/heads/master"}, "event_name": {"push", "schedule"}}},
		{Name: "admins", Caller: "other", Match: match{"groups": {"admins"}, "active": {"true"}}, Targets: []string{"argocd"}},
		{Name: "long", Caller: "other", Match: match{"project_id": {"9007199254740992", "a.c"}}, Targets: []string{"argocd", "kubernetes"}},
	}...)
}

func emptyPolicy() *grants.Policy {
	return &grants.Policy{Callers: callers, IsStatic: map[string]bool{"argocd": false, "forgejo": true, "kubernetes": false}}
}

func policyOf(t testing.TB, list ...grants.Grant) *grants.Policy {
	t.Helper()
	p := emptyPolicy()
	for _, grant := range list {
		if err := p.Add(grant); err != nil {
			t.Fatal(grant.Name, err)
		}
	}
	return p
}

func targetsOf(p *grants.Policy, caller string, claims jwt.Claims) (targets []string) {
	for _, decision := range p.Granted(caller, claims) {
		targets = append(targets, decision.Target)
	}
	return targets
}

func TestWhoGetsWhat(t *testing.T) {
	p := policy(t)
	for _, c := range []struct{ name, caller, claims, want string }{
		{"the root", "cluster", `{"namespace":"iac","service_account":"k8s-config"}`, "kubernetes"},
		{"another account", "cluster", `{"namespace":"iac","service_account":"argocd"}`, ""},
		{"a longer name", "cluster", `{"namespace":"iac2","service_account":"k8s-config"}`, ""},
		{"a prefix", "cluster", `{"namespace":"team-a"}`, "forgejo"},
		{"a prefix in the middle", "cluster", `{"namespace":"my-team-a"}`, ""},
		{"a pod's claims from another caller", "other", `{"namespace":"iac","service_account":"k8s-config"}`, ""},
		{"a push", "ci", `{"repository_id":"42","ref":"refs/heads/master","event_name":"push"}`, "argocd forgejo"},
		{"an ID as a number", "ci", `{"repository_id":42,"ref":"refs/heads/master","event_name":"schedule"}`, "argocd forgejo"},
		{"another event", "ci", `{"repository_id":"42","ref":"refs/heads/master","event_name":"pull_request_target"}`, ""},
		{"another case", "ci", `{"repository_id":"42","ref":"refs/heads/Master","event_name":"push"}`, ""},
		{"a claim's name in another case", "ci", `{"Repository_ID":"42","ref":"refs/heads/master","event_name":"push"}`, ""},
		{"a missing claim", "ci", `{"repository_id":"42","ref":"refs/heads/master"}`, ""},
		{"a star in a claim", "ci", `{"repository_id":"*","ref":"refs/heads/*","event_name":"push"}`, ""},
		{"one of an array", "other", `{"groups":["users","admins"],"active":true}`, "argocd"},
		{"words", "other", `{"groups":"not admins","active":true}`, ""},
		{"commas", "other", `{"groups":"users,admins","active":true}`, ""},
		{"nested values", "other", `{"groups":[["admins"],{"admins":"admins"},null],"active":true}`, ""},
		{"an ID that a float would round", "other", `{"project_id":9007199254740993}`, ""},
		{"a dot is a dot", "other", `{"project_id":"abc"}`, ""},
		{"two grants", "other", `{"groups":"admins","active":true,"project_id":"a.c"}`, "argocd kubernetes"},
		{"no claims", "other", `{}`, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			claims := jwt.ParseClaims([]byte(c.claims))
			if claims == nil {
				t.Fatal("the claims are not an object")
			}
			if got := strings.Join(targetsOf(p, c.caller, claims), " "); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			wantAgreement(t, p, c.caller, claims)
		})
	}
}

func explain(p *grants.Policy, caller string, claims jwt.Claims) (verdicts []string) {
	for _, g := range p.Grants() {
		if g.Caller == caller {
			verdicts = append(verdicts, g.Explain(claims))
		}
	}
	return verdicts
}

// wantAgreement checks that Decide, Granted and Explain tell one story.
func wantAgreement(t *testing.T, p *grants.Policy, caller string, claims jwt.Claims) {
	for _, target := range append([]string{"*"}, targets...) {
		explained := ""
		for _, verdict := range slices.Backward(explain(p, caller, claims)) {
			if name, given, ok := strings.Cut(verdict, " gives "); ok && slices.Contains(strings.Split(given, ", "), target) {
				explained = name
			}
		}
		decision := p.Decide(caller, claims, target)
		grant, allowed := decision.Grant, decision.IsGranted()
		if grant != explained || allowed != slices.Contains(targetsOf(p, caller, claims), target) {
			t.Errorf("for %q Decide says %q, Explain %q and Targets %q", target, grant, explained, targetsOf(p, caller, claims))
		}
	}
}

func TestExplain(t *testing.T) {
	got := explain(policy(t), "ci", jwt.Claims{"repository_id": {"42"}, "ref": {"refs/heads/x\n"}})
	want := []string{`apply does not apply: event_name is missing, not "push" or "schedule"; ` +
		`ref is "refs/heads/x ", not "refs/heads/master"`}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAddRefuses(t *testing.T) {
	const everyone = "admits everyone"
	for _, c := range []struct {
		caller string
		match  match
		want   string
	}{
		{"", match{"sub": {"a"}}, `unknown caller "" (hint: the callers are`},
		{"clustr", match{"namespace": {"a"}}, `did you mean "cluster"?`},
		{"cluster", nil, "every namespace"},
		{"cluster", match{"service_account": {"default"}}, "every namespace"},
		{"cluster", match{"namespace": {"a", "*"}}, "misplaced *"},
		{"cluster", match{"namespace": {"**"}}, "misplaced *"},
		{"cluster", match{"namespace": {"*-prod"}}, "misplaced *"},
		{"cluster", match{"namespace": {""}}, "empty value"},
		{"cluster", match{"namespace": {}}, "empty value"},
		{"cluster", match{"namespace": {"a"}, "serviceaccount": {"b"}}, `did you mean "service_account"?`},
		{"other", nil, everyone},
		{"other", match{"iss": {"https://sso.example.com"}, "aud": {"https://hub"}}, everyone},
		{"other", match{"exp": {"1*"}}, everyone},
		{"other", match{"sub": {"system:serviceaccount:*"}}, everyone},
		{"other", match{"sub": {"project_path:*"}}, everyone},
		{"github", match{"sub": {"repository_owner:*"}, "event_name": {"push"}}, everyone},
		{"other", match{"ref": {"main"}, "ref_protected": {"true"}}, everyone},
		{"ci", match{"ref": {"refs/heads/main"}, "event_name": {"push"}, "actor": {"ann"}}, everyone},
		{"ci", match{"sub": {"r*"}, "event_name": {"push"}}, everyone},
		{"ci", match{"sub": {"repo:acme/*", "repo:*"}, "event_name": {"push"}}, everyone},
		{"ci", match{"sub": {"repo:acme*"}, "event_name": {"push"}}, everyone},
		{"ci", match{"repository": {"acme*"}, "event_name": {"push"}}, everyone},
		{"ci", match{"repository_id": {"4*"}, "event_name": {"push"}}, everyone},
		{"ci", match{"repository_id": {"42"}, "ref": {"refs/heads/main"}}, "event_name"},
		{"github", match{"repository_id": {"42"}}, "event_name"},
		{"ci", match{"repository_id": {"42"}, "event_name": {"push", "pull_request*"}}, "a prefix of event_name"},
		{"github", match{"repo_property_tier": {"prod"}, "event_name": {"push"}}, everyone},
		{"github", match{"sub": {"environment:prod"}, "event_name": {"push"}}, everyone},
		{"github", match{"sub": {"environment:repo:ref:refs/heads/main"}, "event_name": {"push"}}, everyone},
		{"github", match{"sub": {"job_workflow_ref:acme/ci/*"}, "event_name": {"push"}}, everyone},
		{"github", match{"sub": {"repository_owner:acme*"}, "event_name": {"push"}}, everyone},
		{"github", match{"sub": {"repository_owner_id:4*"}, "event_name": {"push"}}, everyone},
		{"github", match{"sub": {"repository_*"}, "event_name": {"push"}}, everyone},
		{"other", match{"job_project_path": {"acme*"}}, everyone},
		{"other", match{"sub": {"spiffe://*"}}, everyone},
		{"github", match{"sub": {"repository_owner:acme:*", "environment:prod:repository_id:42"}, "event_name": {"push"}}, ""},
		{"github", match{"sub": {"repo:acme/infra:ref:refs/tags/*"}, "event_name": {"push"}}, ""},
		{"github", match{"repository_owner": {"acme"}, "event_name": {"push"}}, ""},
		{"ci", match{"sub": {"repo:acme/*"}, "event_name": {"push"}}, ""},
		{"ci", match{"repository": {"acme/*"}, "ref": {"refs/tags/*"}, "event_name": {"push"}}, ""},
		{"other", match{"sub": {"system:serviceaccount:iac:*"}}, ""},
		{"other", match{"sub": {"spiffe://example.com/ci/*"}}, ""},
		{"gitlab", match{"build_branch": {"main"}}, everyone},
		{"gitlab", match{"groups": {"admins"}}, everyone},
		{"gitlab", match{"groups_direct": {"acme/ops"}}, everyone},
		{"gitlab", match{"job_project_id": {"42"}, "ref": {"master"}}, everyone},
		{"gitlab", match{"project_path": {"a/b"}, "ref": {"main"}}, "both a branch and a tag"},
		{"gitlab", match{"project_id": {"42"}, "ref": {"release-*"}}, "both a branch and a tag"},
		{"gitlab", match{"sub": {"project_id:42*"}}, everyone},
		{"gitlab", match{"sub": {"project_path:acme*"}}, everyone},
		{"gitlab", match{"sub": {"job_project_id:42:ref_type:branch:ref:master"}}, everyone},
		{"gitlab", match{"sub": {"organization:acme:*"}}, everyone},
		{"gitlab", match{"sub": {"project_id:42:*"}}, ""},
		{"gitlab", match{"project_id": {"42"}, "ref": {"main"}, "ref_type": {"branch"}}, ""},
		{"gitlab", match{"project_id": {"42"}, "ref_path": {"refs/heads/main"}}, ""},
		{"ci", match{"repository_id": {"42"}, "event_name": {"push", "workflow_call"}}, "workflow_call"},
		{"other", match{"org": {"acme"}, "build_branch": {"main"}}, ""},
		{"other", match{"org": {"acme*"}}, everyone},
		{"other", match{"sub": {"system:serviceaccount:iac*"}}, everyone},
		{"other", match{"sub": {"spiffe://example.com*"}}, everyone},
		{"agents", match{"sub": {"organization:acme:*"}}, ""},
		{"agents", match{"sub": {"organization:acme*"}}, everyone},
		{"agents", match{"sub": {"organization:*"}}, everyone},
		{"agents", match{"sub": {"project_id:42*"}}, everyone},
	} {
		p, got := emptyPolicy(), ""
		if err := p.Add(grants.Grant{Caller: c.caller, Match: c.match, Targets: targets}); err != nil {
			got = fault.Line(fault.From(err))
		}
		if (len(p.Grants()) == 1) != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s %v: got %q, want %q", c.caller, c.match, got, c.want)
		}
	}
}

func TestAddNamesTheTargets(t *testing.T) {
	for want, named := range map[string][]string{
		"has no targets (hint: the targets are: argocd, forgejo, kubernetes)": nil,
		`names the unknown target "forgjo" (hint: did you mean "forgejo"?)`:   {"argocd", "forgjo"},
	} {
		err := emptyPolicy().Add(grants.Grant{Caller: "cluster", Match: match{"namespace": {"iac"}}, Targets: named})
		if err == nil || !strings.HasSuffix(fault.Line(fault.From(err)), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzClaims(f *testing.F) {
	for _, seed := range []string{`{"groups":["admins"],"active":true}`, `{"project_id":9007199254740992}`, `null`, `[]`, `{} {}`, `{"a":1e999}`} {
		f.Add([]byte(seed))
	}
	p := policy(f)
	f.Fuzz(func(t *testing.T, payload []byte) {
		claims := jwt.ParseClaims(payload)
		if claims != nil && !json.Valid(payload) {
			t.Fatalf("got %v from what is not JSON", claims)
		}
		wantAgreement(t, p, "other", claims)
	})
}
