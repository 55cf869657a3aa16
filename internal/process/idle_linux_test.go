package process_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/internal/process"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestCodeThatIsNotInUseIsUnmapped(t *testing.T) {
	mapped := func() (kibibytes int) {
		_, rest, _ := strings.Cut(testkit.Read("/proc/self/status"), "RssFile:")
		testkit.Must(fmt.Sscan(rest, &kibibytes))
		return kibibytes
	}
	before := mapped()
	process.ReleaseStartUpMemory()
	if after := mapped(); after >= before {
		t.Errorf("%d KiB of files were mapped, and now %d KiB", before, after)
	}
}
