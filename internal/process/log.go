package process

import (
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

// maxBacklog is how much of the log may wait for a reader who has stopped reading.
const maxBacklog = 1 << 20

// A LogWriter never blocks and never fails, so that tokens are served whatever
// becomes of the log. Past its backlog it drops whole lines.
type LogWriter struct {
	out io.Writer
	// onDropped hears, once the reader is back, how many lines it missed.
	onDropped func(lines int)

	mu      sync.Mutex
	backlog []byte
	dropped int
	// idle is nil while nothing is being written, and is closed when that is so again.
	idle chan struct{}
}

// NewLogWriter also keeps a closed pipe from killing this process. Children still die of one.
func NewLogWriter(out io.Writer, onDropped func(lines int)) *LogWriter {
	Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return &LogWriter{out: out, onDropped: onDropped}
}

func (w *LogWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.backlog) > maxBacklog {
		w.dropped++
		return len(line), nil
	}
	if w.backlog = append(w.backlog, line...); w.idle == nil {
		w.idle = make(chan struct{})
		go w.drain()
	}
	return len(line), nil
}

func (w *LogWriter) drain() {
	var lines []byte
	for {
		w.mu.Lock()
		dropped := w.dropped
		if lines, w.backlog, w.dropped = w.backlog, lines[:0], 0; len(lines) == 0 {
			close(w.idle)
			w.idle, w.backlog = nil, nil
			w.mu.Unlock()
			return
		}
		w.mu.Unlock()
		_, _ = w.out.Write(lines)
		if dropped > 0 {
			w.onDropped(dropped)
		}
	}
}

// Flush waits briefly for the backlog to be written. It does nothing on a nil LogWriter.
func (w *LogWriter) Flush() {
	if w == nil {
		return
	}
	w.mu.Lock()
	idle := w.idle
	w.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(time.Second / 2):
		}
	}
}
