package process_test

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/process"
)

// A disk takes as many bytes as it has room for.
type disk struct {
	sync.Mutex
	room    int
	content strings.Builder
}

func (d *disk) Write(p []byte) (int, error) {
	d.Lock()
	defer d.Unlock()
	n := min(len(p), d.room)
	d.room -= n
	d.content.Write(p[:n])
	if n < len(p) {
		return n, syscall.ENOSPC
	}
	return n, nil
}

func TestLinesWaitForRoomOnAFullDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := &disk{room: 9}
		log := process.NewLogWriter(full, nil)
		fmt.Fprintln(log, "first")
		if !log.Sync(time.Second) || log.IsStalled() {
			t.Fatal("a line that fits was not written")
		}
		fmt.Fprintln(log, "second")
		if log.Sync(process.StallLimit) || !log.IsStalled() {
			t.Fatal("half a line counts as written")
		}
		fmt.Fprintln(log, "third")
		full.Lock()
		full.room = 100
		full.Unlock()
		if !log.Sync(time.Second) || log.IsStalled() || full.content.String() != "first\nsecond\nthird\n" {
			t.Errorf("once there was room, the disk held %q", full.content.String())
		}
	})
}

func TestLinesPastTheBacklogFailAndAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		failed, reported := 0, 0
		log := process.NewLogWriter(writer, func(lines int) { reported += lines })
		for range 3000 {
			if _, err := fmt.Fprintln(log, strings.Repeat("a", 1023)); err != nil {
				failed++
			}
		}
		go func() { log.Flush(); _ = writer.Close() }()
		content, _ := io.ReadAll(reader)
		synctest.Wait()
		if lines := strings.Count(string(content), "\n"); failed == 0 || reported != failed || lines+failed != 3000 {
			t.Errorf("%d lines arrived, %d failed, and %d were reported lost", lines, failed, reported)
		}
	})
}
