package forgejo_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hub/signing"
	"github.com/tokenbroker/tokenbroker/internal/hub/state"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// The hub has no Kanidm, no certificate file and no API token.
const hubSettings = `log_format: json
dir: run
%s
hub:
  url: %s
  listen: %s
  state: {dir: state}
  callers:
    ci: {kind: oidc, issuer_url: %s, ca_file: jobs.pem}
  grants:
    - name: forgejo-config
      caller: ci
      match: {repository_id: "42", ref: refs/heads/master, event_name: push}
      account: tofu-forgejo
      targets: [forgejo]
`

func TestSignedTokensAcrossARotation(t *testing.T) {
	t.Parallel()
	onEachForge(t, func(t *testing.T, start func(trust) forge) {
		addr := harness.FreeAddr(t)
		site := hubtest.NewSite(t, addr)
		target := harness.GuideBlock(t, "forgejo.md", "yaml", "signed: true")
		site.Write("hub.yaml", fmt.Sprintf(hubSettings, strings.Replace(target, "git.example.com", "127.0.0.1:1", 1),
			site.URL, addr, site.Jobs.URL))
		hub := harness.StartHub(t, site)
		folder := filepath.Join(site.Kanidm.Home, "state")
		site.CAFile = filepath.Join(folder, "ca.crt")
		f := start(trust{site.URL, site.CAFile, guideSubject})
		site.Edit("https://127.0.0.1:1", f.url)
		site.Edit(guideAudience, f.audience)
		command := func(args ...string) harness.Command {
			return harness.Command{Path: harness.Tokenbroker(t), Args: args, Env: []string{
				"TOKENBROKER_ISSUER_KIND=hub", "TOKENBROKER_ISSUER_URL=" + site.URL,
				"TOKENBROKER_ISSUER_CA_FILE=" + site.CAFile,
				"TOKENBROKER_SUBJECT_TOKEN=" + site.JobToken(), "TOKENBROKER_DIR=" + harness.TempDir(t),
			}}
		}
		// Each call lets one period of the keys pass. A restart has the hub notice at once.
		passPeriod := func() {
			hub.Kill()
			testkit.Check(t, state.New(state.Folder(folder)).Update(t.Context(), func(d *state.Document) error {
				for i := range d.SigningKeys {
					d.SigningKeys[i].Created = d.SigningKeys[i].Created.Add(-signing.KeyPeriod - time.Second)
				}
				return nil
			}))
			hub = harness.StartHub(t, site)
		}

		passPeriod() // The second key is published, and the forge is about to cache both.
		first := strings.TrimSpace(command("token", "forgejo").Output(t))
		f.createRepository(t, command("run", "--"), "before")
		passPeriod()
		if second := command("token", "forgejo").Output(t); keyID(second) == keyID(first) {
			t.Fatal("the key has not changed")
		}
		f.createRepository(t, command("run", "--"), "after")
		f.push(t, command("run", "--"), "before")
		asFirst := harness.API{URL: f.url, Header: http.Header{"Authorization": {"Bearer " + first}}}
		harness.WantIn(t, asFirst.Call(t, http.MethodGet, "/api/v1/user", ""), `"login":"tofu"`)

		doctor := harness.Command{Path: harness.Tokenbroker(t), Args: []string{"doctor"},
			Env: []string{"TOKENBROKER_CONFIG=" + site.File}}
		doctor.Run(t).WantExit(t, 0, "forgejo as tofu-forgejo: it knows the caller as tofu", "3 published")

		// Had no time passed between publishing a key and using it, the forge's cache would refuse it.
		passPeriod()
		doctor.Run(t).WantExit(t, 7, "Forgejo refused the JWT")
	})
}

func keyID(token string) string {
	encoded, _, _ := strings.Cut(token, ".")
	var header struct{ Kid string } // An empty ID fails the test.
	_ = json.Unmarshal(testkit.Must(base64.RawURLEncoding.DecodeString(encoded)), &header)
	return header.Kid
}
