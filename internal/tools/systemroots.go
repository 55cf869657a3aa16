package tools

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/files"
)

// systemRootFolders are where Go looks when SSL_CERT_DIR is not set.
const systemRootFolders = "/etc/ssl/certs:/etc/pki/tls/certs"

// addRoots gives a private CA to the OpenTofu providers that trust only the
// system's roots. On Linux, Go reads every file in the folders of SSL_CERT_DIR,
// as well as the system's bundle.
func (p plan) addRoots(variables Environment) error {
	var roots []byte
	for _, target := range p.chosen {
		if target.CAFile == "" || !providerOf(target, p.chosen).SystemRootsOnly || p.call.owner != "" || templates(target)["SSL_CERT_DIR"] == "none" {
			continue
		}
		ca, err := os.ReadFile(target.CAFile)
		if err != nil {
			return err
		}
		roots = append(append(roots, ca...), '\n')
	}
	if roots == nil {
		return nil
	}
	// They get a folder to themselves, so that no other target's CA is trusted with them.
	folder, err := p.storeFolder("roots", roots)
	if err != nil {
		return err
	}
	if err := files.Write(filepath.Join(folder, "roots.pem"), roots); err != nil {
		return err
	}
	folders := filepath.SplitList(cmp.Or(variables["SSL_CERT_DIR"], p.Inherited["SSL_CERT_DIR"], systemRootFolders))
	if !slices.Contains(folders, folder) {
		folders = append(folders, folder)
	}
	variables["SSL_CERT_DIR"] = strings.Join(folders, string(os.PathListSeparator))
	return nil
}
