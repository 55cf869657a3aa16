// Package proxy_test runs real clients through the broker's proxies.
package proxy_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func TestMain(m *testing.M) { harness.Main(m) }

// An argoClient is a grpc-go client that got its key once.
type argoClient struct {
	health.HealthClient
	issuer    *harness.Issuer
	server    *harness.ArgoStandIn
	broker    *harness.Broker
	apiToken  string
	addr, key string
}

func startArgoClient(t *testing.T, lifetime time.Duration) *argoClient {
	c := &argoClient{issuer: harness.StartIssuer(t), addr: harness.FreeAddr(t)}
	c.issuer.SetLifetime(lifetime)
	c.apiToken, c.server = harness.GrantArgoAdmin(c.issuer), harness.StartArgoStandIn(t, c.issuer)
	c.broker = harness.StartBroker(t, fmt.Sprintf("targets:\n  argocd: {url: %q, ca_file: %q, proxy_addr: %q}\n", c.server.URL, c.server.CAFile, c.addr),
		c.issuer.Site.Env(t, c.apiToken)...)
	c.key = c.broker.Token(t, "argocd")
	conn, err := grpc.NewClient(c.addr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	testkit.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	c.HealthClient = health.NewHealthClient(conn)
	return c
}

func withToken(t *testing.T, token string) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return metadata.AppendToOutgoingContext(ctx, "token", token)
}

// checkOverWeb sends an empty message as Argo CD's gRPC-web client would.
func (c *argoClient) checkOverWeb(t *testing.T, key string) harness.Reply {
	reply, err := harness.API{URL: "http://" + c.addr, Header: http.Header{"Content-Type": {"application/grpc-web+proto"}, "Token": {key}}}.
		Do(http.MethodPost, health.Health_Check_FullMethodName, "\x00\x00\x00\x00\x00")
	testkit.Check(t, err)
	return reply
}

// watchOverWeb returns the first frame of a stream that stays open.
func (c *argoClient) watchOverWeb(t *testing.T) string {
	request, err := http.NewRequestWithContext(withToken(t, ""), http.MethodPost, "http://"+c.addr+health.Health_Watch_FullMethodName, strings.NewReader("\x00\x00\x00\x00\x00"))
	testkit.Check(t, err)
	request.Header = http.Header{"Content-Type": {"application/grpc-web+proto"}, "Token": {c.key}}
	reply, err := http.DefaultClient.Do(request)
	testkit.Check(t, err)
	defer reply.Body.Close()
	frame := make([]byte, 7)
	_, err = io.ReadFull(reply.Body, frame)
	testkit.Check(t, err)
	return string(frame)
}

func TestOneKeyLastsThreeLifetimes(t *testing.T) {
	const lifetime = 5 * time.Second
	c := startArgoClient(t, lifetime)
	ctx := withToken(t, c.key)
	watch := func(ctx context.Context) health.Health_WatchClient {
		stream, err := c.Watch(ctx, &health.HealthCheckRequest{Service: "app"})
		testkit.Check(t, err)
		_, err = stream.Recv()
		testkit.Check(t, err)
		return stream
	}
	long := watch(ctx)
	for round, start := 0, time.Now(); time.Since(start) <= 3*lifetime; round++ {
		_, err := c.Check(ctx, &health.HealthCheckRequest{})
		testkit.Check(t, err)

		brief, end := context.WithCancel(ctx)
		watch(brief)
		end()

		want := health.HealthCheckResponse_ServingStatus(1 + round%2)
		c.server.Health.SetServingStatus("app", want)
		if event, err := long.Recv(); event.GetStatus() != want {
			t.Fatalf("the long stream gave %v, %v", event, err)
		}

		const serving = "\x00\x00\x00\x00\x02\x08\x01"
		harness.WantIn(t, c.checkOverWeb(t, c.key).Body, serving, "grpc-status: 0")
		harness.WantIn(t, c.watchOverWeb(t), serving)
	}
	if tokens := c.server.Tokens(); len(tokens) < 4 {
		t.Errorf("the server saw only %d tokens", len(tokens))
	}
}

func TestNotFoundStaysNotFound(t *testing.T) {
	c := startArgoClient(t, 15*time.Minute)
	ctx := withToken(t, c.key)
	var callers sync.WaitGroup
	for range 10 {
		callers.Go(func() {
			for range 500 {
				if _, err := c.Check(ctx, &health.HealthCheckRequest{Service: "gone"}); status.Code(err) != codes.NotFound {
					t.Errorf("got %v", err)
					return
				}
			}
		})
	}
	callers.Wait()
}

func TestGRPCClientOutlivesTheSidecar(t *testing.T) {
	c := startArgoClient(t, 15*time.Minute)
	for range 2 {
		_, err := c.Check(withToken(t, c.key), &health.HealthCheckRequest{})
		testkit.Check(t, err)
		c.broker.Restart(t)
	}
}

func TestFailuresArriveAsGRPCErrors(t *testing.T) {
	c := startArgoClient(t, 15*time.Minute)
	want := func(key string, code codes.Code, words string) {
		t.Helper()
		if _, err := c.Check(withToken(t, key), &health.HealthCheckRequest{}); status.Code(err) != code || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %v with %q", err, code, words)
		}
		if header := c.checkOverWeb(t, key).Header; header.Get("Grpc-Status") != strconv.Itoa(int(code)) || !strings.Contains(header.Get("Grpc-Message"), words) {
			t.Errorf("gRPC-web got %v, want %v with %q", header, code, words)
		}
	}
	want("wrong", codes.Unauthenticated, "key is missing or wrong")
	c.issuer.Revoke(c.apiToken)
	c.broker.Restart(t)
	want(c.key, codes.Unauthenticated, "Kanidm refused the API token")
	c.issuer.Close()
	c.broker.Restart(t)
	want(c.key, codes.Unavailable, "cannot reach Kanidm")
}

func TestUnauthenticatedTriggersOneRenewal(t *testing.T) {
	c := startArgoClient(t, 15*time.Minute)
	ctx := withToken(t, c.key)
	c.issuer.RotateKeys()
	harness.Eventually(t, "a renewed token", func() error {
		_, err := c.Check(ctx, &health.HealthCheckRequest{})
		return err
	})
	if n := c.issuer.Exchanges("argocd"); n != 2 {
		t.Errorf("%d exchanges", n)
	}
}
