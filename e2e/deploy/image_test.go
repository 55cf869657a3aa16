package deploy_test

import (
	"debug/buildinfo"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestImage(t *testing.T) {
	storage := harness.TempDir(t)
	buildah := harness.Command{Path: harness.OptionalTool(t, "BUILDAH"), Args: []string{
		"--root", storage + "/root", "--runroot", storage + "/run", "--storage-driver", "vfs",
	}}
	from := func(image string) string {
		return strings.TrimSpace(buildah.With("from", "--pull-never", image).Output(t))
	}

	// The build image is a shell and CA roots, with this machine's Go and its caches mounted in.
	download := exec.Command("go", "mod", "download")
	download.Dir = harness.RepoPath()
	testkit.Check(t, download.Run())
	goEnv, err := exec.Command("go", "env", "GOROOT", "GOMODCACHE", "GOCACHE").Output()
	testkit.Check(t, err)
	goDirs := strings.Fields(string(goEnv))
	builder := from("scratch")
	buildah.With("copy", builder, harness.Tool(t, "busybox"), "/bin/sh").Output(t)
	buildah.With("copy", builder, "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs/").Output(t)
	buildah.With("config", "--env=PATH=/go/bin:/bin", "--env=GOMODCACHE=/modules", "--env=GOCACHE=/cache", "--env=GOTMPDIR=/cache", "--env=GOPROXY=off", builder).Output(t)
	buildah.With("commit", builder, "builder").Output(t)

	for _, architecture := range []string{"amd64", "arm64"} {
		buildah.With("build", "--pull-never", "--network=host", "--platform=linux/"+architecture, "--tag=tokenbroker:"+architecture,
			"--build-arg=BUILDPLATFORM=linux/"+runtime.GOARCH, // buildah 1.28 does not set it.
			"--build-arg=BUILD_IMAGE=localhost/builder", "--build-arg=VERSION=v0-test",
			"--volume="+goDirs[0]+":/go:ro", "--volume="+goDirs[1]+":/modules", "--volume="+goDirs[2]+":/cache", harness.RepoPath()).Output(t)
		tree := strings.TrimSpace(buildah.With("mount", from("tokenbroker:"+architecture)).Output(t))
		files := strings.Fields(harness.Command{Path: "find", Args: []string{".", "!", "-type", "d"}, Dir: tree}.Output(t))
		if slices.Sort(files); !slices.Equal(files, []string{"./etc/ssl/certs/ca-certificates.crt", "./tokenbroker"}) {
			t.Errorf("the image holds %q", files)
		}
		build, err := buildinfo.ReadFile(tree + "/tokenbroker")
		testkit.Check(t, err)
		harness.WantIn(t, build.String(), "GOARCH="+architecture, "CGO_ENABLED=0")
	}

	// Only root may write anywhere in the image, so to its user the root is read-only.
	run := buildah.With("run", "--network=host", "--volume="+harness.Tool(t, "busybox")+":/id:ro", from("tokenbroker:"+runtime.GOARCH), "--")
	harness.WantIn(t, run.With("/tokenbroker", "version").Output(t), "v0-test")
	harness.WantIn(t, run.With("/tokenbroker", "demo").Output(t), "tofu-demo", "renewed")
	harness.WantIn(t, run.With("/tokenbroker", "demo", "--", "/id").Output(t), "uid=65532", "gid=65532")
}
