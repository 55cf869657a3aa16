package process

import (
	"errors"
	"io"
	"sync"
	"time"
)

const (
	// maxBacklog is how much of the log may wait for a reader who has stopped reading.
	maxBacklog = 1 << 20
	// StallLimit is how long a line may take to be written before the log counts as stalled.
	StallLimit = 2 * time.Second
	// A write that fails, as on a full disk, is tried again this often.
	retryInterval = 250 * time.Millisecond
)

// A LogWriter never blocks, so that a sidecar serves whatever becomes of its log.
// A hub, which must not, asks Sync whether its lines are out. A nil LogWriter
// stands for a log that needs no waiting for.
type LogWriter struct {
	out io.Writer
	// onDropped hears, once the reader is back, how many lines it missed.
	onDropped func(lines int)

	mu      sync.Mutex
	backlog []byte
	dropped int
	// written is closed once the latest line is out.
	written chan struct{}
	// busySince is when the write under way began, and zero if there is none.
	busySince time.Time
}

// NewLogWriter starts no goroutine until there is something to write.
func NewLogWriter(out io.Writer, onDropped func(lines int)) *LogWriter {
	written := make(chan struct{})
	close(written)
	return &LogWriter{out: out, onDropped: onDropped, written: written}
}

// Write queues a whole line, or fails if the backlog is full.
func (w *LogWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.backlog) > maxBacklog {
		w.dropped++
		return 0, errors.New("the log's backlog is full")
	}
	if len(w.backlog) == 0 {
		w.written = make(chan struct{})
	}
	w.backlog = append(w.backlog, line...)
	if w.busySince.IsZero() {
		w.busySince = time.Now()
		go w.drain()
	}
	return len(line), nil
}

func (w *LogWriter) drain() {
	for {
		w.mu.Lock()
		lines, written, dropped := w.backlog, w.written, w.dropped
		w.backlog, w.dropped, w.busySince = nil, 0, time.Now()
		if len(lines) == 0 {
			w.busySince = time.Time{}
			w.mu.Unlock()
			return
		}
		w.mu.Unlock()
		for n, err := w.out.Write(lines); err != nil; n, err = w.out.Write(lines) {
			lines = lines[n:]
			time.Sleep(retryInterval)
		}
		close(written)
		if dropped > 0 {
			w.onDropped(dropped)
		}
	}
}

// Sync reports whether every line so far has been written within the limit.
func (w *LogWriter) Sync(limit time.Duration) bool {
	if w == nil {
		return true
	}
	w.mu.Lock()
	written := w.written
	w.mu.Unlock()
	select {
	case <-written:
		return true
	case <-time.After(limit):
		return false
	}
}

// Flush waits briefly for the backlog, as before an exit.
func (w *LogWriter) Flush() { w.Sync(time.Second / 2) }

// IsStalled reports whether a write has been blocked or failing for longer than StallLimit.
func (w *LogWriter) IsStalled() bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.busySince.IsZero() && time.Since(w.busySince) >= StallLimit
}
