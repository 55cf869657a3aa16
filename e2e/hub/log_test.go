package hub_test

import (
	"bufio"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/hubtest"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestAHubWhoseLogIsNotReadGivesNoMoreTokensThanLines(t *testing.T) {
	t.Parallel()
	site := hubtest.NewSite(t, harness.FreeAddr(t))
	reader, writer, err := os.Pipe()
	testkit.Check(t, err)
	defer reader.Close()
	hub := exec.CommandContext(t.Context(), harness.Tokenbroker(t), "hub", "--config", site.File)
	hub.Env, hub.Stderr = []string{"TOKENBROKER_DIR=" + harness.TempDir(t)}, writer
	testkit.Check(t, hub.Start())
	testkit.Check(t, writer.Close())
	log := bufio.NewReader(reader)
	for line := ""; !strings.Contains(line, `"msg":"ready"`); {
		line = testkit.Must(log.ReadString('\n'))
	}

	client, form, tokens := site.Client(), hubtest.Form(site.JobToken(), "argocd"), 0
	for ; tokens < 5000; tokens++ {
		reply, err := client.PostForm(site.URL+"/token", form)
		testkit.Check(t, err)
		body, _ := io.ReadAll(reply.Body)
		if _ = reply.Body.Close(); reply.StatusCode != http.StatusOK {
			harness.WantIn(t, reply.Status+string(body), "503", "log is not being written")
			break
		}
	}
	// Whatever the hub still holds in memory is lost with it.
	testkit.Check(t, hub.Process.Kill())
	_ = hub.Wait()
	if lines := strings.Count(string(testkit.Must(io.ReadAll(log))), `"msg":"granted"`); tokens == 0 || lines < tokens {
		t.Errorf("%d tokens and %d lines", tokens, lines)
	}
}
