package sidecar

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/target"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
	"github.com/tokenbroker/tokenbroker/providers"
)

func TestIdentitySurvivesAndMends(t *testing.T) {
	provider, _ := providers.Lookup("kubernetes")
	dir, target := files.Dir(testkit.Dir(t)), target.Spec{Name: "a", Service: target.Service{Provider: provider.Name, ProxyAddr: "127.0.0.1:1"}}
	load := func(damage int) proxyIdentity {
		identity, err := loadIdentity(dir, target)
		testkit.Check(t, err)
		for path, content := range identity.Files {
			testkit.Check(t, files.MakePrivateDir(filepath.Dir(path)))
			testkit.Write(t, path, string(content[:len(content)/damage]))
		}
		return identity
	}
	first, second, third := load(1), load(2), load(1)
	if first.Key != second.Key || !bytes.Equal(first.CA, second.CA) {
		t.Error("a restart changed the identity")
	}
	if third.Key == first.Key || len(third.Key) != len(first.Key) || bytes.Equal(third.CA, first.CA) {
		t.Error("the damaged files were not replaced")
	}
}
