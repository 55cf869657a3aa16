package deploy_test

import (
	"debug/buildinfo"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestImage(t *testing.T) {
	buildah := node.NewBuilder(t, harness.OptionalTool(t, "BUILDAH"))
	for _, architecture := range []string{"amd64", "arm64"} {
		buildah.Build(t, "tokenbroker:"+architecture, architecture)
		tree := strings.TrimSpace(buildah.With("mount", buildah.From(t, "tokenbroker:"+architecture)).Output(t))
		files := strings.Fields(harness.Command{Path: "find", Args: []string{".", "!", "-type", "d"}, Dir: tree}.Output(t))
		if slices.Sort(files); !slices.Equal(files, []string{"./etc/ssl/certs/ca-certificates.crt", "./tokenbroker"}) {
			t.Errorf("the image holds %q", files)
		}
		build, err := buildinfo.ReadFile(tree + "/tokenbroker")
		testkit.Check(t, err)
		harness.WantIn(t, build.String(), "GOARCH="+architecture, "CGO_ENABLED=0")
	}

	// Only root may write anywhere in the image, so to its user the root is read-only.
	run := buildah.With("run", "--network=host", "--volume="+harness.Tool(t, "busybox")+":/id:ro", buildah.From(t, "tokenbroker:"+runtime.GOARCH), "--")
	harness.WantIn(t, run.With("/tokenbroker", "version").Output(t), "v0-test")
	harness.WantIn(t, run.With("/tokenbroker", "demo").Output(t), "tofu-demo", "renewed")
	harness.WantIn(t, run.With("/tokenbroker", "demo", "--", "/id").Output(t), "uid=65532", "gid=65532")
}
