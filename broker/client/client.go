// Package client talks to a running tokenbroker over its socket.
package client

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
)

const maxReplySize = 64 << 20

// The ways of delivery that a Client may name in Via.
const (
	ViaToken          = "token"
	ViaExecCredential = "exec-credential"
	ViaEnv            = "env"
	ViaGit            = "git"
)

// A Client calls the broker in Dir. It holds no connection, so there is nothing
// to close. Calls return within 10 s unless they say otherwise. Every error is
// an *Error, or ctx's once that has ended.
type Client struct {
	// Dir is the broker's folder. See DefaultDir.
	Dir string
	// Via names the way of delivery in the broker's audit log and metrics.
	// Empty means ViaToken.
	Via string
}

// Token returns a target's token, with at least minTTL left.
func (c Client) Token(ctx context.Context, target string, minTTL time.Duration) (Token, error) {
	query := url.Values{"via": {c.Via}, "min_ttl": {minTTL.String()}}
	return getJSON[Token](ctx, c, budget.Call, "/v1/tokens/"+url.PathEscape(target)+"?"+query.Encode())
}

// Key returns the key of a target's proxy. Like Token, it fails while the broker has no credential for the target.
func (c Client) Key(ctx context.Context, target string) (string, error) {
	key, err := getJSON[Token](ctx, c, budget.Call, "/v1/keys/"+url.PathEscape(target)+"?via="+url.QueryEscape(c.Via))
	return key.Token, err
}

// Targets lists the broker's targets in the order of its settings.
func (c Client) Targets(ctx context.Context) ([]Target, error) {
	reply, err := getJSON[struct{ Targets []Target }](ctx, c, budget.Call, "/v1/targets")
	return reply.Targets, err
}

// Target describes one target, however many the broker has.
func (c Client) Target(ctx context.Context, name string) (Target, error) {
	reply, err := getJSON[struct{ Targets [1]Target }](ctx, c, budget.Call, "/v1/targets?target="+url.QueryEscape(name))
	return reply.Targets[0], err
}

// Kubeconfig returns a kubeconfig with a context for each Kubernetes target.
func (c Client) Kubeconfig(ctx context.Context) ([]byte, error) {
	return c.get(ctx, budget.Call, "/v1/kubeconfig")
}

// Status returns what the broker holds.
func (c Client) Status(ctx context.Context) (Status, error) {
	return getJSON[Status](ctx, c, budget.Call, "/v1/status")
}

// Doctor has the broker check the named targets, or all. It can take two minutes.
func (c Client) Doctor(ctx context.Context, targets ...string) (Report, error) {
	return getJSON[Report](ctx, c, budget.Doctor+budget.Call, "/v1/doctor?"+url.Values{"target": targets}.Encode())
}

// Ready waits until the broker has written its files and tried each target once.
func (c Client) Ready(ctx context.Context) error {
	_, err := c.get(ctx, budget.Call, "/readyz?wait=true")
	return err
}

func getJSON[T any](ctx context.Context, c Client, limit time.Duration, path string) (T, error) {
	var reply T
	body, err := c.get(ctx, limit, path)
	if err == nil && json.Unmarshal(body, &reply) != nil {
		err = c.notABroker()
	}
	return reply, err
}

func (c Client) get(ctx context.Context, limit time.Duration, path string) ([]byte, error) {
	status, body, err := c.roundTrip(ctx, time.Now().Add(limit), path)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, c.noAnswer(err)
	case status == http.StatusOK:
		return body, nil
	}
	failure := new(Error)
	if json.Unmarshal(body, failure) != nil || failure.Code == "" {
		return nil, c.notABroker()
	}
	return nil, failure
}

// roundTrip uses one connection for one request. Most callers are one-shot
// processes, for which a pool and its goroutines are only start-up time.
func (c Client) roundTrip(ctx context.Context, deadline time.Time, path string) (int, []byte, error) {
	conn, err := c.dial(ctx, deadline)
	if err != nil {
		return 0, nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(deadline)
	// A broker at its connection limit answers and closes without reading, so a
	// failed write may still have a reply.
	_, _ = io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: tokenbroker\r\nConnection: close\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReplySize))
	return reply.StatusCode, body, err
}

func (c Client) dial(ctx context.Context, deadline time.Time) (net.Conn, error) {
	dialer := net.Dialer{Deadline: deadline}
	for {
		conn, err := dialer.DialContext(ctx, "unix", c.socket())
		// EAGAIN means that the broker is alive and its backlog is full.
		if !errors.Is(err, syscall.EAGAIN) {
			return conn, err
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (c Client) socket() string { return filepath.Join(c.Dir, "broker.sock") }

func (c Client) noAnswer(err error) *Error {
	cause, hint := "the connection broke", "look at the broker's log, and try again"
	switch {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOTDIR):
		cause = "none is running"
		hint = "start `tokenbroker serve`, or point TOKENBROKER_DIR at its folder; " +
			"all commands but `status` and `ready` also work alone, given settings with --config"
	case errors.Is(err, os.ErrPermission):
		cause = fmt.Sprintf("permission denied for uid %d", os.Geteuid())
		hint = "run as the broker's user, or as a member of its socket_group; " +
			"in a pod, give the runner and the sidecar the same runAsUser"
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		cause, hint = "this process has too many open files", "raise the limit on open files (ulimit -n)"
	case errors.Is(err, syscall.EINVAL):
		cause, hint = "the path is too long for a socket", "choose a shorter dir"
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.DeadlineExceeded):
		cause = "it did not reply in time"
	}
	return fault.New(NoBroker, "no broker answers at "+c.socket()+": "+cause, hint)
}

func (c Client) notABroker() *Error {
	return fault.New(Internal, "the reply from "+c.socket()+" is not one that tokenbroker sends",
		"check that the broker and this program are of the same version")
}
