package platform

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/e2e/internal/node"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// sources does the part of Flux's source controller: it serves each repository's files as an archive.
type sources struct {
	mu sync.Mutex
	// files is by namespace/name, and archives by URL path.
	files    map[string]fstest.MapFS
	archives map[string][]byte
}

func serveSources(t testing.TB, n *node.Node) *sources {
	t.Helper()
	s := &sources{files: map[string]fstest.MapFS{}, archives: map[string][]byte{}}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		_, _ = w.Write(s.archives[r.URL.Path])
	})}
	listener := n.Listen(t, "10.99.0.2:80")
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return s
}

// Examples is the content of deploy/iac, which the GitRepository iac starts with.
func Examples(t testing.TB) map[string]string {
	t.Helper()
	files := map[string]string{}
	testkit.Check(t, fs.WalkDir(os.DirFS(harness.RepoPath("deploy", "iac")), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = shipped(t, "iac/"+path)
		}
		return err
	}))
	return files
}

// Source creates a GitRepository with some files, by their paths, or gives one a new revision.
func (p *Platform) Source(t testing.TB, namespace, name string, files map[string]string) {
	t.Helper()
	tree := fstest.MapFS{}
	for path, content := range files {
		tree[path] = &fstest.MapFile{Data: []byte(content), Mode: 0o644}
	}
	var archive bytes.Buffer
	compressed := gzip.NewWriter(&archive)
	packed := tar.NewWriter(compressed)
	testkit.Check(t, errors.Join(packed.AddFS(tree), packed.Close(), compressed.Close()))
	digest := fmt.Sprintf("%x", sha256.Sum256(archive.Bytes()))

	p.sources.mu.Lock()
	p.sources.files[namespace+"/"+name], p.sources.archives["/"+digest] = tree, archive.Bytes()
	p.sources.mu.Unlock()
	p.put(t, "/apis/source.toolkit.fluxcd.io/v1/namespaces/"+namespace+"/gitrepositories/"+name, fmt.Sprintf(
		`{"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": {"name": %[3]q},
		"status": {"artifact": {"url": "http://source.example.com/%[1]s",
		"path": %[1]q, "digest": "sha256:%[1]s", "revision": "master@sha1:%.40[1]s", "lastUpdateTime": %[2]q}}}`, digest, time.Now().Format(time.RFC3339), name))
}

func (s *sources) folder(namespace, name, path string) (fs.FS, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fs.Sub(s.files[namespace+"/"+name], path)
}
