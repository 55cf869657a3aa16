package config_test

import (
	"cmp"
	"maps"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/hub/grants"
	"github.com/tokenbroker/tokenbroker/internal/jwt"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A run is one job of a CI system, from which each system's claims are made.
type run struct {
	name                        string
	owner, ownerID, repo, id    string
	event, ref                  string
	isReusable, isFromFork      bool
	isMeant, isMeantByNameAlone bool
}

var runs = []run{
	{name: "a push", isMeant: true},
	{name: "a scheduled run", event: "schedule", isMeant: true},
	{name: "a push to another branch", ref: "refs/heads/master-2"},
	{name: "a tag", ref: "refs/tags/v1"},
	{name: "a tag with the branch's name", ref: "refs/tags/master"},
	{name: "a push in a fork", owner: "stranger", ownerID: "8", id: "421"},
	{name: "a pull request", event: "pull_request"},
	{name: "a pull request from a fork's master", event: "pull_request", isFromFork: true},
	{name: "a pull request that runs as its base", event: "pull_request_target", isFromFork: true},
	{name: "a push's reusable workflow", isReusable: true, isMeant: true},
	{name: "a pull request's reusable workflow", event: "pull_request_target", isFromFork: true, isReusable: true},
	{name: "our reusable workflow, called by a stranger", owner: "stranger", ownerID: "8", id: "421", isReusable: true},
	{name: "a new repository that took the name", ownerID: "9", id: "43", isMeantByNameAlone: true},
}

type claims = map[string]string

// actions has the claims that Forgejo and GitHub share.
func (r run) actions() claims {
	c := claims{
		"repository": r.owner + "/" + r.repo, "repository_owner": r.owner, "event_name": r.event,
		"ref": r.ref, "ref_type": "branch", "ref_protected": "false", "base_ref": "", "head_ref": "",
		"actor": "ann", "sha": "5b0e3c1e", "run_id": "31", "run_number": "3", "run_attempt": "1", "workflow": "apply.yaml",
	}
	if strings.HasPrefix(r.ref, "refs/tags/") {
		c["ref_type"] = "tag"
	}
	if strings.HasPrefix(r.event, "pull_request") {
		c["base_ref"], c["head_ref"] = "master", "master"
	}
	return c
}

func subject(repository string, c claims) string {
	if c["event_name"] == "pull_request" {
		return "repo:" + repository + ":pull_request"
	}
	return "repo:" + repository + ":ref:" + c["ref"]
}

// forgejo15 follows services/actions/auth.go and context.go of Forgejo.
func (r run) forgejo15() claims {
	c := r.actions()
	if r.event == "pull_request" {
		c["ref"], c["ref_type"] = "refs/pull/5/head", ""
	}
	if r.isReusable {
		c["event_name"] = "workflow_call"
	}
	c["workflow_ref"] = c["repository"] + "/.forgejo/workflows/apply.yaml@" + c["ref"]
	c["sub"] = subject(c["repository"], c)
	return c
}

// forgejoUpgraded is a later version, in a repository that keeps the old form of sub.
func (r run) forgejoUpgraded() claims {
	c := r.forgejo15()
	c["repository_id"], c["repository_owner_id"], c["actor_id"] = r.id, r.ownerID, "3"
	return c
}

func (r run) forgejo() claims {
	c := r.forgejoUpgraded()
	c["sub"] = subject(r.owner+"-"+r.ownerID+"/"+r.repo+"-"+r.id, c)
	return c
}

func (r run) github() claims {
	c := r.actions()
	if r.event == "pull_request" {
		c["ref"] = "refs/pull/5/merge"
	}
	maps.Copy(c, claims{
		"sub": subject(c["repository"], c), "repository_id": r.id, "repository_owner_id": r.ownerID, "actor_id": "3",
		"repository_visibility": "public", "runner_environment": "github-hosted",
		"workflow_ref": c["repository"] + "/.github/workflows/apply.yaml@" + c["ref"],
	})
	if c["job_workflow_ref"] = c["workflow_ref"]; r.isReusable {
		c["job_workflow_ref"] = "infra/iac/.github/workflows/tofu.yaml@refs/heads/master"
	}
	return c
}

// gitlab has an included file for a reusable workflow, and runs a fork's merge request in the parent.
func (r run) gitlab() claims {
	c := claims{
		"project_id": r.id, "project_path": r.owner + "/" +
			r.repo, "namespace_id": r.ownerID, "namespace_path": r.owner,
		"pipeline_source": r.event, "ref_path": r.ref, "ref_type": r.actions()["ref_type"], "ref_protected": "true",
		"ref": r.ref[strings.LastIndex(r.ref, "/")+1:], "user_login": "ann", "groups_direct": "infra", "job_id": "31",
	}
	c["job_project_id"], c["job_project_path"] = c["project_id"], c["project_path"]
	if strings.HasPrefix(r.event, "pull_request") {
		c["pipeline_source"] = "merge_request_event"
	}
	if r.isFromFork {
		maps.Copy(c, claims{"project_id": "421", "project_path": "stranger/iac", "namespace_id": "8",
			"namespace_path": "stranger"})
	}
	c["sub"] = "project_path:" + c["project_path"] + ":ref_type:" + c["ref_type"] + ":ref:" + c["ref"]
	return c
}

// gitlabBefore18 is a version before 18.2.2, in which a fork's merge request had the parent's project_id.
func (r run) gitlabBefore18() claims {
	r.isFromFork = false
	c := r.gitlab()
	delete(c, "job_project_id")
	delete(c, "job_project_path")
	return c
}

func TestTheDocumentedGrantsAdmitExactlyThoseMeant(t *testing.T) {
	_, documented, _ := strings.Cut(testkit.Read("../../docs/ci.md"), "```yaml\n")
	documented, _, _ = strings.Cut(documented, "```")
	c, err := loadHub(t, t.TempDir(), "issuer_url: https://idm.example.com\ntargets: {kubernetes: }\n"+
		documented+"  url: https://hub.example.com\n  state: {dir: state}\n  keeper: {}\n")
	testkit.Check(t, err)
	testkit.Check(t, cmp.Or(c.Hub.BadGrants...))
	decide := func(caller string, token claims) grants.Decision {
		asLists := jwt.Claims{}
		for name, value := range token {
			asLists[name] = []string{value}
		}
		return c.Hub.Policy.Decide(caller, asLists, "kubernetes")
	}
	for _, r := range runs {
		r.owner, r.ownerID, r.repo, r.id = cmp.Or(r.owner, "infra"), cmp.Or(r.ownerID, "7"), "iac", cmp.Or(r.id, "42")
		r.event, r.ref = cmp.Or(r.event, "push"), cmp.Or(r.ref, "refs/heads/master")
		// Forgejo hides the event from a reusable workflow, and version 15 has nothing but names.
		onForgejo := r.isMeant && !r.isReusable
		for _, system := range []struct {
			name, caller string
			claims       claims
			want         bool
		}{
			{"Forgejo 15", "forgejo-15", r.forgejo15(), onForgejo || r.isMeantByNameAlone},
			{"later Forgejo", "forgejo", r.forgejo(), onForgejo},
			{"later Forgejo with the old sub", "forgejo", r.forgejoUpgraded(), onForgejo},
			{"later Forgejo with the grant for 15", "forgejo-15", r.forgejoUpgraded(), false},
			{"GitHub", "github", r.github(), r.isMeant},
			{"GitLab", "gitlab", r.gitlab(), r.isMeant},
			{"GitLab before 18.2.2", "gitlab", r.gitlabBefore18(), r.isMeant},
		} {
			d := decide(system.caller, system.claims)
			if d.IsGranted() != system.want || d.IsGranted() == (len(d.Unmet) > 0) {
				t.Errorf("%s, %s: got %+v", system.name, r.name, d)
			}
		}
		if r.name == "a push" {
			testkit.WantIn(t, decide("forgejo", r.forgejo15()).Refusal, `repository_id is missing, not "42"`)
			testkit.WantIn(t, decide("forgejo-15", r.forgejo()).Refusal, "add `repository_id: \"42\"`")
		}
	}
}
