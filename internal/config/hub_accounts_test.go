package config_test

import (
	"cmp"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

const keeperFile = `issuer_url: https://idm.example.com
targets:
  kubernetes: {url: "https://kube.example.com"}
  argocd: {subject_token_file: argocd.token}
  forgejo: {url: "https://git.example.com", signed: true, audience: "u:7:5b0e"}
  kanidm: {url: "https://idm.example.com", static_token_file: kanidm.token}
hub:
  url: https://hub.example.com
  state: {secret: tokenbroker-state}
  keeper: {account: keeper, rotate_every: 5s}
  accounts:
    legacy: {token_file: legacy.token}
  callers:
    cluster: {kind: kubernetes}
  grants:
    - caller: cluster
      match: {namespace: a}
      account: minted
      targets: [kubernetes, forgejo, kanidm]
    # A comment.
    - caller: cluster
      match: {namespace: b}

      account: legacy
      targets: [kubernetes, argocd]
    - {caller: cluster, match: {namespace: c}, targets: [argocd, forgejo]}
`

func TestEachPairHasASpec(t *testing.T) {
	c, err := loadHub(t, t.TempDir(), keeperFile)
	testkit.Check(t, err)
	testkit.Check(t, cmp.Or(c.Hub.BadGrants...))
	var got []string
	for _, spec := range c.HubSpecs() {
		got = append(got, fmt.Sprint(spec.ID(), " ", spec.Credential.Kind, " ",
			filepath.Base(spec.Credential.Secret.File)))
	}
	want := []string{
		"kubernetes/legacy exchanged legacy.token", "kubernetes/minted kept .",
		"argocd exchanged argocd.token", "argocd/legacy exchanged legacy.token",
		"forgejo signed .", "forgejo/minted signed .", "kanidm static kanidm.token",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := fmt.Sprint(c.Hub.Keeper, c.Hub.State); got != "{keeper 5s} {tokenbroker-state }" {
		t.Errorf("got %s", got)
	}
}

func TestMistakesInTheHubsOwnSecrets(t *testing.T) {
	const state, keeper = "  state: {secret: tokenbroker-state}\n", "  keeper: {account: keeper, rotate_every: 5s}\n"
	const files = "  tls_cert_file: a\n  tls_key_file: b\n"
	for _, c := range []struct {
		edits           []string
		fatal, badGrant string
	}{
		{edits: []string{state, files}, fatal: "state of hub is not set"},
		{edits: []string{state + keeper, files}, fatal: "state of hub is not set"},
		{edits: []string{state, files, "signed: true, ", "", "u:7:5b0e", "git"}, fatal: "state of hub is not set"},
		{edits: []string{state + keeper, "", "signed: true, ", "", "u:7:5b0e", "git"}, fatal: "state of hub is not set"},
		{edits: []string{state, "  state: {secret: a, dir: b}\n"}, fatal: "has both secret and dir"},
		{edits: []string{state, "  state: {secret: a/b}\n"}, fatal: "is not a plain name"},
		{edits: []string{state, "  state: a\n"}, fatal: "state of hub (hub.yaml:9) must be a mapping"},
		{edits: []string{state, state + "  tls_key_file: b\n"}, fatal: "tls_cert_file of hub is not set"},
		{edits: []string{"5s", "4s"}, fatal: "from 5s to 360h"},
		{edits: []string{"5s", "30d"}, fatal: "from 5s to 360h"},
		{edits: []string{"5s", "361h"}, fatal: "from 5s to 360h"},
		{edits: []string{"account: keeper", "account: ../admin"}, fatal: "is not a plain name"},
		{edits: []string{"targets:\n", "issuer_kind: generic\ntargets:\n"}, fatal: "needs Kanidm"},
		{edits: []string{"{token_file: legacy.token}", ""}, fatal: "token_file of account legacy is not set"},
		{edits: []string{"legacy: {", "a?b: {"}, fatal: "cannot be the name of any account"},
		{edits: []string{"{kind: kubernetes}", "{kind: kubernetes, owner_claims: a}"}, fatal: "only for kind oidc"},
		{edits: []string{keeper, ""}, badGrant: "names the account minted, whose API token the hub has no way to get"},
		{edits: []string{"account: minted", "account: keeper"}, badGrant: "act as the keeper"},
		{edits: []string{"account: minted", "account: a/../b"}, badGrant: "is not the short name of an account"},
		{edits: []string{"account: minted", "account:"}, badGrant: "is not the short name of an account"},
		{edits: []string{"      account: minted\n", ""}, badGrant: "target kubernetes has no subject_token_file"},
		{edits: []string{"kubernetes, forgejo, kanidm", "kanidm"}, badGrant: "its targets are static"},
		{edits: []string{"account: minted", "acount: minted"}, badGrant: `did you mean "account"?`},
		{edits: []string{"account: minted", "caller: cluster"}, badGrant: "is already set"},
		{edits: []string{keeper, "", "kubernetes, forgejo, kanidm", "forgejo"}}, // A signed token needs no API token.
	} {
		dir := t.TempDir()
		loaded, err := loadHub(t, dir, strings.NewReplacer(c.edits...).Replace(keeperFile))
		if (err != nil) != (c.fatal != "") {
			t.Errorf("%q: got %v", c.edits, err)
			continue
		}
		if err == nil {
			bad := min(len(c.badGrant), 1)
			if err = cmp.Or(loaded.Hub.BadGrants...); len(loaded.Hub.BadGrants) != bad ||
				len(loaded.Hub.Policy.Grants()) != 3-bad {
				t.Errorf("%q: the bad grants are %q", c.edits, loaded.Hub.BadGrants)
			}
		}
		if err != nil {
			testkit.WantIn(t, strings.ReplaceAll(fault.Line(fault.From(err)), dir+"/", ""), c.fatal+c.badGrant)
		}
	}
}

func TestARemovalHoldsWhateverElseIsBroken(t *testing.T) {
	first := keeperFile[strings.Index(keeperFile, "    - caller"):strings.Index(keeperFile, "    # A comment")]
	for name, c := range map[string]struct {
		edits []string
		want  string
	}{
		"a wrong target":           {[]string{first, "", "https://kube", "ftp://kube"}, "bc"},
		"a mistyped keeper":        {[]string{first, "", "  keeper:", "  keper:"}, "bc"},
		"callers that are no map":  {[]string{first, "", "    cluster: {", "    - {"}, "bc"},
		"a repeated key":           {[]string{first, "", "hub:\n", "issuer_url: a\nhub:\n"}, "bc"},
		"broken YAML above":        {[]string{first, "", "argocd.token}", "argocd.token"}, "bc"},
		"broken YAML from Windows": {[]string{first, "", "argocd.token}", "argocd.token", "\n", "\r\n"}, "bc"},
		"broken YAML in a grant":   {[]string{first, "", "{namespace: c}", "{namespace: c"}, "b"},
		"a grant in a comment": {[]string{"    - {caller", "    # - {caller", "argocd.token}", "argocd.token"},
			"ab"},
		"a narrowed grant": {[]string{"{namespace: b}", "{namespace: b, pod: p}", "https://kube",
			"ftp://kube"}, "ac"},
		"the last grants": {[]string{keeperFile[strings.Index(keeperFile, first):], "", "https://kube",
			"ftp://kube"}, ""},
		"no removal":                {[]string{"argocd.token}", "argocd.token"}, "abc"},
		"a mistyped list of grants": {[]string{"grants:", "grnts:"}, "abc"},
		"an empty file":             {[]string{keeperFile, ""}, "abc"},
	} {
		dir := t.TempDir()
		good, err := loadHub(t, dir, keeperFile)
		testkit.Check(t, err)
		if _, err := loadHub(t, dir, strings.NewReplacer(c.edits...).Replace(keeperFile)); err == nil {
			t.Fatalf("%s: the edit is not a bad one", name)
		}
		got := ""
		for _, grant := range good.WithoutRemovedGrants().Hub.Policy.Grants() {
			got += grant.Match["namespace"][0]
		}
		if got != c.want || len(good.Hub.Policy.Grants()) != 3 {
			t.Errorf("%s: %q are left, want %q", name, got, c.want)
		}
	}
}

// largeHub has its grants as the chart writes them.
func largeHub(targets, grants int, granted string) string {
	var file strings.Builder
	file.WriteString("issuer_url: https://idm.example.com\ntargets:\n")
	for i := range targets {
		fmt.Fprintf(&file, "  t%d:\n    provider: kubernetes\n    url: https://c%[1]d.example.com\n", i)
	}
	file.WriteString("hub:\n  url: https://hub.example.com\n  state: {dir: a}\n  keeper: {}\n")
	file.WriteString("  callers: {cluster: {kind: kubernetes}}\n  grants:\n")
	for i := range grants {
		fmt.Fprintf(&file, "  - account: a%d\n    caller: cluster\n    match:\n", i%config.MaxPairs)
		fmt.Fprintf(&file, "      namespace: tofu-r%d\n", i)
		fmt.Fprintf(&file, "      pod: r%d-tf-runner\n      service_account: tf-runner\n    name: r%[1]d\n", i)
		fmt.Fprintf(&file, "    targets:\n    - t%d%s\n", i%targets, granted)
	}
	return file.String()
}

// measure returns the MiB that loading allocated in all, and that the result keeps.
func measure(t *testing.T, content string) (c *config.Config, allocated, kept float64, err error) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	c, err = loadHub(t, t.TempDir(), content)
	runtime.GC()
	runtime.ReadMemStats(&after)
	runtime.KeepAlive(content)
	const mib = 1 << 20
	return c, float64(after.TotalAlloc-before.TotalAlloc) / mib, (float64(after.HeapAlloc) - float64(before.HeapAlloc)) / mib, err
}

func TestLargeSettingsKeepLittleMemory(t *testing.T) {
	c, allocated, kept, err := measure(t, largeHub(config.MaxTargets, 4000, ""))
	testkit.Check(t, err)
	if t.Logf("%.1f MiB allocated, %.1f kept", allocated, kept); kept > 6 || len(c.HubSpecs()) != config.MaxPairs {
		t.Errorf("%d specs keep %.1f MiB", len(c.HubSpecs()), kept)
	}
	_, err = loadHub(t, t.TempDir(), largeHub(3, config.MaxPairs/3+1, " t0 t1 t2"))
	testkit.WantIn(t, fmt.Sprint(err), "more than the limit of 2000 pairs")
}

// A refusal allocates 2 MiB, or 6 under the race detector. A message for each pair of repeats would take far more.
func TestARepeatedKeyIsRefusedInLittleMemory(t *testing.T) {
	for _, line := range []string{"issuer_url: https://idm.example.com\n", "  url: https://hub.example.com\n",
		"      account: minted\n"} {
		c, allocated, _, err := measure(t, strings.Replace(keeperFile, line, strings.Repeat(line, 1000), 1))
		if err == nil {
			err = cmp.Or(c.Hub.BadGrants...)
		}
		if testkit.WantIn(t, fmt.Sprint(err), "is already set on line"); allocated > 12 {
			t.Errorf("%q took %.1f MiB", line, allocated)
		}
	}
}
