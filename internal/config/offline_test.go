package config_test

import (
	"fmt"
	"io"
	"os"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/config"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A pipe shows whether it has been read.
func TestCheckOfflineReadsNoClientCertificate(t *testing.T) {
	reader, writer, err := os.Pipe()
	testkit.Check(t, err)
	defer reader.Close()
	testkit.Must(writer.WriteString("unread"))
	testkit.Check(t, writer.Close())

	path := fmt.Sprint("/dev/fd/", reader.Fd())
	config.CheckOffline(config.Sources{Environ: []string{
		"TOKENBROKER_ISSUER_CLIENT_CERT_FILE=" + path, "TOKENBROKER_ISSUER_CLIENT_KEY_FILE=" + path,
	}})
	if left := string(testkit.Must(io.ReadAll(reader))); left != "unread" {
		t.Errorf("the pipe has %q left", left)
	}
}
