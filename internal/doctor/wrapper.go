package doctor

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/source"
)

// ExamineWrapper fails if the broker has installed a wrapper that cannot be run.
// A search of PATH passes over such a file without a word.
func ExamineWrapper(dir files.Dir) []client.Check {
	var d source.Diagnosis
	if errors.Is(unix.Access(dir.Binary(), unix.X_OK), unix.EACCES) {
		d.Fail("wrapper", fault.Usage(
			dir.Binary()+" cannot be run, so PATH passes over the wrapper and OpenTofu gets no token",
			"put the broker's folder on a volume that is not mounted noexec, and run the tools as the broker's user"))
	}
	return d.Checks
}
