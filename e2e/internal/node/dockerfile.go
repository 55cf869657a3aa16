package node

import (
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Tokenbroker names the product's image.
const Tokenbroker = "registry.example.com/tokenbroker:v1"

// TokenbrokerImage is built from the checkout's Dockerfile. Its CA roots are PublicCA.
func TokenbrokerImage(t testing.TB) Archive {
	t.Helper()
	return once(t, Tokenbroker, func(path string) {
		builder := NewBuilder(t, harness.Tool(t, "buildah"))
		builder.Build(t, Tokenbroker, runtime.GOARCH)
		builder.With("push", Tokenbroker, "docker-archive:"+path+":"+Tokenbroker).Output(t)
	})
}

// A Builder is buildah with a storage of its own. No image can be pulled, so its
// build image is a shell and CA roots, with this machine's Go and its caches mounted in.
type Builder struct {
	harness.Command

	mounts []string
}

// NewBuilder makes the build image.
func NewBuilder(t testing.TB, buildah string) Builder {
	t.Helper()
	storage := harness.TempDir(t)
	download := exec.Command("go", "mod", "download")
	download.Dir = harness.RepoPath()
	testkit.Check(t, download.Run())
	goEnv, err := exec.Command("go", "env", "GOROOT", "GOMODCACHE", "GOCACHE").Output()
	testkit.Check(t, err)
	goDirs := strings.Fields(string(goEnv))
	b := Builder{
		harness.Command{Path: buildah, Args: []string{"--root", storage + "/root", "--runroot", storage + "/run", "--storage-driver", "vfs"}, Limit: 10 * time.Minute},
		[]string{"--volume=" + goDirs[0] + ":/go:ro", "--volume=" + goDirs[1] + ":/modules", "--volume=" + goDirs[2] + ":/cache"},
	}
	container := b.From(t, "scratch")
	b.With("copy", container, harness.Tool(t, "busybox"), "/bin/sh").Output(t)
	b.With("copy", container, harness.TempFile(t, "ca-certificates.crt", string(PublicCA().Certificate)), "/etc/ssl/certs/").Output(t)
	b.With("config", "--env=PATH=/go/bin:/bin", "--env=GOMODCACHE=/modules", "--env=GOCACHE=/cache", "--env=GOTMPDIR=/cache", "--env=GOPROXY=off", container).Output(t)
	b.With("commit", container, "builder").Output(t)
	return b
}

// From returns a new container of an image.
func (b Builder) From(t testing.TB, image string) string {
	t.Helper()
	return strings.TrimSpace(b.With("from", "--pull-never", image).Output(t))
}

// Build builds the Dockerfile, as version v0-test.
func (b Builder) Build(t testing.TB, tag, architecture string) {
	t.Helper()
	b.With("build", "--pull-never", "--network=host", "--platform=linux/"+architecture, "--tag="+tag,
		"--build-arg=BUILDPLATFORM=linux/"+runtime.GOARCH, // buildah 1.28 does not set it.
		"--build-arg=BUILD_IMAGE=localhost/builder", "--build-arg=VERSION=v0-test").With(b.mounts...).With(harness.RepoPath()).Output(t)
}
