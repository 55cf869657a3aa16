// Package client talks to a running tokenbroker over its socket.
package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"syscall"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/budget"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/files"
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

// Key returns the key of a target's proxy. Like Token, it fails while the target has no credential.
func (c Client) Key(ctx context.Context, target string) (string, error) {
	path := "/v1/keys/" + url.PathEscape(target) + "?via=" + url.QueryEscape(c.Via)
	key, err := getJSON[Token](ctx, c, budget.Call, path)
	return key.Token, err
}

// Targets lists the broker's targets in the order of its settings.
func (c Client) Targets(ctx context.Context) ([]Target, error) {
	reply, err := getJSON[struct{ Targets []Target }](ctx, c, budget.Call, "/v1/targets")
	return reply.Targets, err
}

// Target describes one target, however many the broker has.
func (c Client) Target(ctx context.Context, name string) (Target, error) {
	path := "/v1/targets?target=" + url.QueryEscape(name)
	reply, err := getJSON[struct{ Targets [1]Target }](ctx, c, budget.Call, path)
	return reply.Targets[0], err
}

// Status returns what the broker holds.
func (c Client) Status(ctx context.Context) (Status, error) {
	return getJSON[Status](ctx, c, budget.Call, "/v1/status")
}

// Doctor has the broker check the named targets, or all. It can take two minutes.
func (c Client) Doctor(ctx context.Context, targets ...string) (Report, error) {
	query := url.Values{"target": targets}
	return getJSON[Report](ctx, c, budget.Doctor+budget.Call, "/v1/doctor?"+query.Encode())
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
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	status, body, err := c.roundTrip(limited, path)
	var failure Error
	switch {
	case err != nil:
		return nil, cmp.Or(ctx.Err(), c.noAnswer(cmp.Or(limited.Err(), err)))
	case status == http.StatusOK:
		return body, nil
	case json.Unmarshal(body, &failure) != nil || failure.Code == "":
		return nil, c.notABroker()
	}
	return nil, &failure
}

// roundTrip uses one connection for one request. It does without an http.Client, which would lose the reply
// of a broker at its connection limit: that answers and closes without reading, so the write may fail.
func (c Client) roundTrip(ctx context.Context, path string) (int, []byte, error) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "unix", c.socket())
	// EAGAIN means that the broker is alive and its backlog is full.
	for errors.Is(err, syscall.EAGAIN) {
		time.Sleep(5 * time.Millisecond)
		conn, err = dialer.DialContext(ctx, "unix", c.socket())
	}
	if err != nil {
		return 0, nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() }) // The caller always ends ctx.
	_, _ = io.WriteString(conn, "GET "+path+" HTTP/1.1\r\nHost: tokenbroker\r\nConnection: close\r\n\r\n")
	reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, maxReplySize))
	return reply.StatusCode, body, err
}

func (c Client) socket() string { return files.Dir(c.Dir).Socket() }

func (c Client) noAnswer(err error) error {
	cause, hint := "the connection broke: "+err.Error(), files.Cure(err, "look at the broker's log, and try again")
	switch {
	case errors.Is(err, os.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ENOTDIR):
		cause = "none is running"
		hint = "start `tokenbroker serve`, or point TOKENBROKER_DIR at its folder; " +
			"all commands but `status` and `ready` also work alone, given settings with --config"
	case errors.Is(err, os.ErrPermission):
		cause = fmt.Sprintf("permission denied for uid %d", os.Geteuid())
		hint = "run as the broker's user, or as a member of its socket_group; " +
			"in a pod, give the runner and the sidecar the same runAsUser"
	case errors.Is(err, syscall.EINVAL):
		cause, hint = "the path is too long for a socket", "choose a shorter dir"
	case errors.Is(err, context.DeadlineExceeded):
		cause = "it did not reply in time"
	}
	return fault.New(NoBroker, "no broker answers at "+c.socket()+": "+cause, hint)
}

func (c Client) notABroker() *Error {
	return fault.New(Internal, "the reply from "+c.socket()+" is not one that tokenbroker sends",
		"check that the broker and this program are of the same version")
}
