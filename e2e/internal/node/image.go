package node

import (
	"archive/tar"
	"crypto/sha256"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// Busybox names an image that every node has. It is also the pods' pause container.
const Busybox = "registry.example.com/busybox:v1"

// An Archive is the path of an image in the form that `docker save` writes.
type Archive string

// Load gives the node an image. Nothing can be pulled, so a pod must name it by a tag other than latest.
func (n *Node) Load(t testing.TB, image Archive) {
	t.Helper()
	n.Inside(harness.Command{Path: "ctr", Args: []string{"--namespace=k8s.io", "images", "import", string(image)}}).Output(t)
}

// An Image is made of this machine's programs. It runs as uid 65532, with the usual PATH, and trusts PublicCA.
type Image struct {
	Name       string
	Entrypoint []string
	// Programs maps paths in the image to programs here. Their shared libraries come along.
	Programs map[string]string
	// Shell adds busybox, with its commands in /bin.
	Shell bool
}

var archives sync.Mutex

// once makes the archive of an image the first time that a package's tests ask for it.
func once(t testing.TB, name string, write func(path string)) Archive {
	t.Helper()
	archives.Lock()
	defer archives.Unlock()
	path := filepath.Join(harness.SharedDir(), fmt.Sprintf("image-%x.tar", sha256.Sum256([]byte(name))))
	if _, err := os.Stat(path); err != nil {
		write(path + ".partial")
		testkit.Check(t, os.Rename(path+".partial", path))
	}
	return Archive(path)
}

// BusyboxImage waits until it is told to end.
func BusyboxImage(t testing.TB) Archive {
	t.Helper()
	return Image{Name: Busybox, Shell: true, Entrypoint: []string{"sh", "-c", "trap exit TERM INT; sleep 1000000 & wait"}}.Archive(t)
}

// Archive writes the image, with one layer.
func (i Image) Archive(t testing.TB) Archive {
	t.Helper()
	return once(t, fmt.Sprint(i), func(path string) {
		layer, err := os.Create(filepath.Join(harness.TempDir(t), "layer.tar"))
		testkit.Check(t, err)
		defer os.Remove(layer.Name())
		defer layer.Close()
		digest := sha256.New()
		i.writeLayer(t, io.MultiWriter(layer, digest))

		out, err := os.Create(path)
		testkit.Check(t, err)
		defer out.Close()
		archive := packer{t, tar.NewWriter(out)}
		archive.copy("layer.tar", layer.Name())
		archive.text("config.json", fmt.Sprintf(`{"os": "linux", "architecture": %q, "rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]},
			"config": {"User": "65532:65532", "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Entrypoint": %s}}`,
			runtime.GOARCH, digest.Sum(nil), testkit.Must(json.Marshal(i.Entrypoint))))
		archive.text("manifest.json", fmt.Sprintf(`[{"RepoTags": [%q], "Config": "config.json", "Layers": ["layer.tar"]}]`, i.Name))
		testkit.Check(t, archive.Close())
	})
}

func (i Image) writeLayer(t testing.TB, out io.Writer) {
	t.Helper()
	layer := packer{t, tar.NewWriter(out)}
	layer.text("/etc/ssl/certs/ca-certificates.crt", string(PublicCA().Certificate))
	layer.text("/etc/passwd", "runner:x:65532:65532::/home/runner:/bin/sh\n")
	files := map[string]string{}
	for path, program := range i.Programs {
		files[path] = program
		for _, library := range librariesOf(t, program) {
			files[library] = library
		}
	}
	if i.Shell {
		files["/bin/busybox"] = harness.Tool(t, "busybox")
		for _, name := range strings.Fields(harness.Command{Path: files["/bin/busybox"], Args: []string{"--list"}}.Output(t)) {
			if name != "busybox" {
				testkit.Check(t, layer.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + name, Linkname: "busybox"}))
			}
		}
	}
	for path, source := range files {
		layer.copy(path, source)
	}
	testkit.Check(t, layer.Close())
}

// librariesOf includes the loader, which ldd leaves out for conda-forge's Go programs although they need it.
func librariesOf(t testing.TB, program string) []string {
	t.Helper()
	file, err := elf.Open(program)
	if _, isScript := errors.AsType[*elf.FormatError](err); isScript {
		return nil
	}
	testkit.Check(t, err)
	defer file.Close()
	listing, _ := exec.Command("ldd", program).Output() // It fails for a static program.
	libraries := regexp.MustCompile(`/\S+`).FindAllString(string(listing), -1)
	if loader := file.Section(".interp"); loader != nil {
		libraries = append(libraries, strings.TrimRight(string(testkit.Must(loader.Data())), "\x00"))
	}
	return libraries
}

// A packer adds files that anyone may read and run to a tar archive.
type packer struct {
	t testing.TB
	*tar.Writer
}

func (p packer) add(name string, size int64, content io.Reader) {
	p.t.Helper()
	testkit.Check(p.t, p.WriteHeader(&tar.Header{Name: strings.TrimPrefix(filepath.Clean(name), "/"), Size: size, Mode: 0o755}))
	_, err := io.Copy(p, content)
	testkit.Check(p.t, err)
}

func (p packer) text(name, content string) {
	p.t.Helper()
	p.add(name, int64(len(content)), strings.NewReader(content))
}

func (p packer) copy(name, source string) {
	p.t.Helper()
	file, err := os.Open(source)
	testkit.Check(p.t, err)
	defer file.Close()
	p.add(name, testkit.Must(file.Stat()).Size(), file)
}
