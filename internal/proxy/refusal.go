package proxy

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/providers"
)

// gRPC status codes, as they appear in a header.
const (
	grpcInvalidArgument   = "3"
	grpcPermissionDenied  = "7"
	grpcResourceExhausted = "8"
	grpcUnimplemented     = "12"
	grpcUnavailable       = "14"
	grpcUnauthenticated   = "16"
)

// A Refusal is an answer of the proxy's own.
type Refusal struct {
	status        int
	grpcStatus    string
	code          client.Code
	message, hint string
}

// Forbidden refuses a request whatever its key.
func Forbidden(message, hint string) *Refusal {
	return &Refusal{http.StatusForbidden, grpcPermissionDenied, "forbidden", message, hint}
}

// Unauthenticated asks the caller for its key.
func Unauthenticated(message, hint string) *Refusal {
	return &Refusal{http.StatusUnauthorized, grpcUnauthenticated, "invalid_key", message, hint}
}

// Unavailable refuses a request that may pass later.
func Unavailable(message, hint string) *Refusal {
	return &Refusal{http.StatusServiceUnavailable, grpcUnavailable, client.Internal, message, hint}
}

func badGateway(message, hint string) *Refusal {
	return &Refusal{http.StatusBadGateway, grpcUnavailable, "upstream_unavailable", message, hint}
}

// noCredential is never a 401: git and kubectl would blame the key and hide the cause.
func noCredential(err error) *Refusal {
	failure := fault.From(err)
	r := &Refusal{http.StatusBadGateway, grpcUnauthenticated, failure.Code, failure.Message, failure.Hint}
	switch failure.Code {
	case client.CredentialRejected, client.TokenInvalid:
	case client.AccessDenied:
		r.grpcStatus = grpcPermissionDenied
	default:
		r.status, r.grpcStatus = http.StatusServiceUnavailable, grpcUnavailable
	}
	return r
}

func isGRPC(h http.Header) bool { return strings.HasPrefix(h.Get("Content-Type"), "application/grpc") }

func isGRPCWeb(h http.Header) bool {
	return strings.HasPrefix(h.Get("Content-Type"), "application/grpc-web")
}

// refuse answers in the caller's protocol, so that the caller shows the cause.
func (p *Proxy) refuse(w http.ResponseWriter, r *http.Request, refusal *Refusal) {
	p.config.Count(refusal.status)
	p.config.Log.Debug("proxy refused a request", "target", p.config.Target.Name, "status", refusal.status, "cause", refusal.message)
	line := fault.Line(&client.Error{Message: refusal.message, Hint: refusal.hint})
	header := w.Header()
	if isGRPC(r.Header) {
		// Trailers-only, the one form in which Argo CD's gRPC-web client reads an error.
		header.Set("Content-Type", r.Header.Get("Content-Type"))
		header.Set("Grpc-Status", refusal.grpcStatus)
		header.Set("Grpc-Message", strings.ReplaceAll(url.PathEscape(line), "%20", " "))
		return
	}

	var own http.Header
	var body []byte
	provider := providers.Get(p.config.Target.Provider)
	if provider.Failure != nil {
		own, body = provider.Failure(r, refusal.status, line)
	}
	if body == nil {
		own = http.Header{"Content-Type": {"application/json"}}
		body, _ = json.Marshal(client.Error{Code: refusal.code, Message: line})
	}
	if refusal.status == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", cmp.Or(provider.Challenge, "Bearer")+` realm="tokenbroker"`)
	}
	maps.Copy(header, own)
	w.WriteHeader(refusal.status)
	_, _ = w.Write(body)
}
