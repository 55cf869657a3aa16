package config

import (
	"testing"
)

// Jobs that share a runner and a settings file are still different callers.
func TestAJobMatchesOnlyItsOwnBroker(t *testing.T) {
	const settings = "issuer_url: https://hub.example.com\nissuer_kind: hub\nsubject_token_from: actions\ntargets: {argocd: {}}\n"
	t.Setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "first-job")
	served := mustLoad(t, settings).Targets[0].Describe(false)
	for job, want := range map[string]bool{"first-job": true, "second-job": false, "": false} {
		t.Setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", job)
		if own := mustLoad(t, settings); own.Matches(served, own.Targets[0]) != want {
			t.Errorf("job %q: want a match to be %t", job, want)
		}
	}
}
