package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/improbable-eng/grpc-web/go/grpcweb"
	"github.com/soheilhy/cmux"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tokenbroker/tokenbroker/internal/selfsigned"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// An ArgoStandIn verifies tokens and shares one TLS port as Argo CD's server
// does. Its gRPC service is the standard health service.
type ArgoStandIn struct {
	URL, CAFile string
	// Health sets what the service answers. An unknown name gets NotFound.
	Health *health.Server

	issuer *Issuer
	mu     sync.Mutex
	tokens map[string]bool
}

// StartArgoStandIn trusts the issuer's client argocd.
func StartArgoStandIn(t testing.TB, issuer *Issuer) *ArgoStandIn {
	t.Helper()
	cert, key, err := selfsigned.New("argocd")
	testkit.Check(t, err)
	pair, err := tls.X509KeyPair(cert, key)
	testkit.Check(t, err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"http/1.1", "h2"}})
	testkit.Check(t, err)
	a := &ArgoStandIn{
		URL: "https://" + listener.Addr().String(), CAFile: TempFile(t, "argocd.pem", string(cert)),
		Health: health.NewServer(), issuer: issuer, tokens: map[string]bool{},
	}

	native := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(native, guardedHealth{a.Health, a})
	routes := http.NewServeMux()
	routes.Handle("/", grpcweb.WrapServer(native))
	routes.HandleFunc("/api/v1/session/userinfo", a.serveUserInfo)
	web := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}

	shared := cmux.New(listener)
	webListener := shared.Match(cmux.HTTP1Fast())
	nativeListener := shared.MatchWithWriters(cmux.HTTP2MatchHeaderFieldSendSettings("content-type", "application/grpc"))
	go func() { _ = web.Serve(webListener) }()
	go func() { _ = native.Serve(nativeListener) }()
	go func() { _ = shared.Serve() }()
	t.Cleanup(func() {
		shared.Close()
		_ = web.Close()
		native.Stop()
	})
	return a
}

// Tokens lists the valid tokens that callers have presented.
func (a *ArgoStandIn) Tokens() []string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Keys(a.tokens))
}

func (a *ArgoStandIn) verify(token string) (json.RawMessage, error) {
	claims, err := a.issuer.Verify("argocd", token)
	if err != nil {
		return nil, status.Error(codes.Unauthenticated, err.Error())
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tokens[token] = true
	return claims, nil
}

// The token metadata wins, even when it is empty.
func (a *ArgoStandIn) authenticate(ctx context.Context) error {
	tokens := append(metadata.ValueFromIncomingContext(ctx, "token"), metadata.ValueFromIncomingContext(ctx, "authorization")...)
	_, err := a.verify(strings.TrimPrefix(append(tokens, "")[0], "Bearer "))
	return err
}

// serveUserInfo takes a bad token for an anonymous caller.
func (a *ArgoStandIn) serveUserInfo(w http.ResponseWriter, r *http.Request) {
	var claims struct {
		Sub, Email string
		Roles      []string `json:"argocd_role"`
	}
	raw, err := a.verify(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	if err != nil || json.Unmarshal(raw, &claims) != nil {
		fmt.Fprint(w, "{}")
		return
	}
	fmt.Fprintf(w, `{"loggedIn":true,"username":%q,"groups":%s}`, cmp.Or(claims.Email, claims.Sub), Encode(claims.Roles))
}

type guardedHealth struct {
	*health.Server
	argo *ArgoStandIn
}

func (g guardedHealth) Check(ctx context.Context, r *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	if err := g.argo.authenticate(ctx); err != nil {
		return nil, err
	}
	return g.Server.Check(ctx, r)
}

func (g guardedHealth) Watch(r *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	if err := g.argo.authenticate(stream.Context()); err != nil {
		return err
	}
	return g.Server.Watch(r, stream)
}
