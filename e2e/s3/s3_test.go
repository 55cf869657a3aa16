// Package s3_test follows docs/s3-state.md with real OpenTofu and real SeaweedFS.
package s3_test

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func guide(t *testing.T, language string, replacements ...string) string {
	return strings.NewReplacer(replacements...).Replace(harness.GuideBlocks(t, "s3-state.md", language)[0])
}

// A store is SeaweedFS with the bucket state. Its filer shows the objects without any credential.
type store struct {
	url   string
	filer harness.API
}

func startStore(t *testing.T, site harness.Site) store {
	t.Helper()
	key := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", 32)))
	iam := guide(t, "json", "https://idm.example.com", site.URL, "SIGNING_KEY", key, `"jwksUri"`, fmt.Sprintf(`"tlsCaCert": %q, "jwksUri"`, site.CAFile))
	dir := harness.TempDir(t)
	args := []string{
		"server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-dir=" + dir,
		"-master.volumeSizeLimitMB=8", "-volume.max=32", "-volume.minFreeSpace=1MiB", "-filer.localSocket=" + filepath.Join(dir, "filer.sock"),
		"-s3", "-s3.port.iceberg=0", "-s3.localSocket=" + filepath.Join(dir, "s3.sock"), "-s3.iam.config=" + harness.TempFile(t, "iam.json", iam),
	}
	urls := map[string]string{}
	for _, flag := range []string{"master.port", "volume.port", "filer.port", "s3.port", "master.port.grpc", "volume.port.grpc", "filer.port.grpc", "s3.port.grpc"} {
		addr := harness.FreeAddr(t)
		_, port, _ := net.SplitHostPort(addr)
		args, urls[flag] = append(args, "-"+flag+"="+port), "http://"+addr
	}
	server := harness.Command{Path: harness.Tool(t, "weed"), Args: args, Env: []string{"AWS_EC2_METADATA_DISABLED=true"}}.Start(t)
	s := store{urls["s3.port"], harness.API{URL: urls["filer.port"]}}
	server.Await(t, "S3 to answer", harness.API{URL: s.url}.Answers("/status"))
	server.Await(t, "a volume to take a file", func() error {
		reply, err := s.filer.Do(http.MethodPut, "/buckets/state/readme", "{}")
		if err == nil && reply.Status/100 != 2 {
			err = errors.New(reply.Body)
		}
		return err
	})
	return s
}

func (s store) state(t *testing.T) string {
	return s.filer.Call(t, http.MethodGet, "/buckets/state/example.tfstate", "")
}

// The resource holds the apply for as many seconds as the test says.
const resources = `
variable "word" {}
variable "pause" { default = 0 }
resource "terraform_data" "a" {
  triggers_replace = var.word
  provisioner "local-exec" { command = "sleep ${var.pause}" }
}`

// loopbackOnly keeps the AWS client at the test's server even if the broker's variables should fail to arrive.
var loopbackOnly = []string{"AWS_EC2_METADATA_DISABLED=true", "AWS_MAX_ATTEMPTS=1"}

func TestStateInS3(t *testing.T) {
	harness.OnEachIssuer(t, func(t *testing.T, site harness.Site, directory harness.Directory) {
		apiToken := directory.Grant(harness.Writer, "s3", "other")
		s := startStore(t, site)
		settings := guide(t, "yaml", "https://idm.example.com", site.URL+"\nissuer_ca_file: "+site.CAFile, "https://s3.example.com", s.url,
			"tofu-k8s.token", harness.TempFile(t, "api-token", apiToken))
		// inNewRoot runs a script beside the guide's backend, with folders ahead on PATH.
		inNewRoot := func(t *testing.T, first string) harness.Command {
			tofu := harness.Tofu(t, harness.TempDir(t)).WithEnv(loopbackOnly...)
			harness.WriteFile(t, tofu.Dir, "main.tf", guide(t, "hcl")+resources)
			harness.WriteFile(t, tofu.Dir, "tokenbroker.yaml", settings)
			path := strings.Join([]string{first, filepath.Dir(tofu.Path), os.Getenv("PATH")}, ":")
			tofu.Path, tofu.Args = "sh", []string{"-ec"}
			return tofu.WithEnv("PATH="+path, "AWS_ENDPOINT_URL="+s.url)
		}

		t.Run("run", func(t *testing.T) {
			shell := inNewRoot(t, filepath.Dir(harness.Tokenbroker(t))).WithEnv("TOKENBROKER_DIR=" + filepath.Join(harness.TempDir(t), "run"))
			shell.WithEnv("TF_VAR_word=under-run").With(guide(t, "sh")).Output(t)
			harness.WantIn(t, s.state(t), "under-run")
			harness.WantNowhere(t, shell.Dir, apiToken, "eyJ")

			plan := shell.With("tokenbroker --config tokenbroker.yaml run -- tofu plan -var word=a")
			plan.WithEnv("TOKENBROKER_TARGET_S3_AUDIENCE=other").Run(t).WantExit(t, 1, "AssumeRoleWithWebIdentity", "403")
			plan.WithEnv("AWS_ACCESS_KEY_ID=mine").Run(t).WantExit(t, 2, "AWS_ACCESS_KEY_ID is set")
			if reply, _ := (harness.API{URL: s.url}).Do(http.MethodGet, "/state/example.tfstate", ""); reply.Status != http.StatusForbidden {
				t.Errorf("without a credential the state answers %d", reply.Status)
			}
		})

		t.Run("wrapper", func(t *testing.T) {
			if issuer, ok := directory.(*harness.Issuer); ok {
				issuer.SetLifetime(10 * time.Second)
			}
			broker := harness.StartBroker(t, settings, "TOKENBROKER_INSTALL=true")
			shell := inNewRoot(t, filepath.Join(broker.Dir, "bin"))
			// The apply outlasts the stand-in's token.
			shell.With("tofu init; tofu apply -auto-approve -var word=wrapped -var pause=11").Output(t)
			harness.WantIn(t, s.state(t), "wrapped")
			harness.WantIn(t, shell.With("tofu state list").Output(t), "terraform_data.a")
			shell.WithEnv("AWS_ACCESS_KEY_ID=mine").With("tofu init").Run(t).WantExit(t, 2, "AWS_ACCESS_KEY_ID is set")

			refused := harness.StartBroker(t, settings, "TOKENBROKER_INSTALL=true", "TOKENBROKER_TARGET_S3_AUDIENCE=missing")
			shell = inNewRoot(t, filepath.Join(refused.Dir, "bin"))
			shell.With("tofu init").Run(t).WantExit(t, 7, "target s3")
			shell.With("tofu init -backend=false; tofu validate").Output(t)
		})
	})
}
