package bench_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// medians takes turns among the contenders, so that noise falls on all alike.
func medians(rounds int, contenders ...func() float64) []float64 {
	samples := make([][]float64, len(contenders))
	for range rounds {
		for i, measure := range contenders {
			samples[i] = append(samples[i], measure())
		}
	}
	middles := make([]float64, len(samples))
	for i := range samples {
		middles[i] = median(samples[i])
	}
	return middles
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

func millisecondsSince(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }

// An endpoint is one request, as it goes over the wire.
type endpoint struct{ network, address, request string }

func get(network, address, path string, headers ...string) endpoint {
	host := map[string]string{"unix": "localhost", "tcp": address}[network]
	return endpoint{network, address, fmt.Sprintf("GET %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", path, host, strings.Join(append(headers, ""), "\r\n"))}
}

// call repeats the request on one connection until the deadline, and at least once.
func (e endpoint) call(deadline time.Time) (replies int, err error) {
	conn, err := net.Dial(e.network, e.address)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	for reader := bufio.NewReader(conn); replies == 0 || time.Now().Before(deadline); replies++ {
		_, _ = io.WriteString(conn, e.request)
		reply, err := http.ReadResponse(reader, nil)
		if err != nil {
			return replies, err
		}
		_, err = io.Copy(io.Discard, reply.Body)
		if err = errors.Join(err, reply.Body.Close()); err != nil || reply.StatusCode != http.StatusOK {
			return replies, errors.Join(err, errors.New(reply.Status))
		}
	}
	return replies, nil
}

// await polls far more often than the harness does, since the wait is what is measured.
func (e endpoint) await(b *testing.B) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Microsecond) {
		if _, err := e.call(time.Time{}); err == nil {
			return
		} else if time.Now().After(deadline) {
			b.Fatal(err)
		}
	}
}

// rate measures replies a second, on 16 connections.
func (e endpoint) rate(b *testing.B) func() float64 {
	return func() float64 {
		var total atomic.Int64
		var callers sync.WaitGroup
		start := time.Now()
		for range 16 {
			callers.Go(func() {
				replies, err := e.call(start.Add(time.Second))
				if total.Add(int64(replies)); err != nil {
					b.Error(err)
				}
			})
		}
		callers.Wait()
		return float64(total.Load()) / time.Since(start).Seconds()
	}
}

// wholeProcess measures milliseconds from start to exit.
func wholeProcess(b *testing.B, c harness.Command) func() float64 {
	return func() float64 {
		cmd := exec.Command(c.Path, c.Args...)
		cmd.Env = append([]string{"HOME=/nonexistent"}, c.Env...)
		start := time.Now()
		testkit.Check(b, cmd.Run())
		return millisecondsSince(start)
	}
}

// memory reads a field of Linux's /proc/PID/status, in MiB.
func memory(b *testing.B, p *harness.Process, field string) float64 {
	_, rest, _ := strings.Cut(harness.ReadFile(b, fmt.Sprintf("/proc/%d/status", p.PID())), field+":")
	var kibibytes float64
	_, err := fmt.Sscan(rest, &kibibytes)
	testkit.Check(b, err)
	return kibibytes / 1024
}

// processorTime is the microseconds for which a process has run. Other work on the machine moves it less than a rate.
func processorTime(b *testing.B, p *harness.Process) float64 {
	const tick = 10_000
	_, rest, _ := strings.Cut(harness.ReadFile(b, fmt.Sprintf("/proc/%d/stat", p.PID())), ") ")
	var user, system float64
	_, err := fmt.Sscan(strings.Join(strings.Fields(rest)[11:13], " "), &user, &system)
	testkit.Check(b, err)
	return (user + system) * tick
}

// A report is a table in Markdown.
type report struct {
	strings.Builder
	missed bool
}

// print heads the table with the name of what was measured.
func (r *report) print(b *testing.B, subject string) {
	fmt.Printf("\n| Measure | %s | Beside | Ratio | Goal |\n|---|---|---|---|---|\n%s\n", subject, r.String())
	if r.missed {
		b.Error("a limit was passed")
	}
}

type goal struct {
	words string
	holds func(float64) bool
}

func atLeast(limit float64) goal {
	return goal{fmt.Sprintf("at least %s", figure(limit)), func(v float64) bool { return v >= limit }}
}

func atMost(limit float64) goal {
	return goal{fmt.Sprintf("at most %s", figure(limit)), func(v float64) bool { return v <= limit }}
}

func (g goal) missedBy(value float64) bool { return g.holds != nil && !g.holds(value) }

func (g goal) judge(value float64) string {
	if g.missedBy(value) {
		return g.words + ": **missed**"
	}
	return g.words
}

func figure(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

func (r *report) compare(measure string, own float64, peer string, theirs float64, g goal) {
	fmt.Fprintf(r, "| %s | %s | %s: %s | %.3f | %s |\n", measure, figure(own), peer, figure(theirs), own/theirs, g.judge(own/theirs))
}

// state is for figures that noise does not move, so a miss fails the run.
func (r *report) state(measure string, own float64, g goal) {
	r.missed = r.missed || g.missedBy(own)
	fmt.Fprintf(r, "| %s | %s | | | %s |\n", measure, figure(own), g.judge(own))
}
