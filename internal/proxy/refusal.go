package proxy

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/fault"
)

// The kinds of refusal that only a proxy has.
const (
	// InvalidKey asks the caller for its key.
	InvalidKey fault.Code = "invalid_key"
	// Forbidden refuses a request whatever its key.
	Forbidden fault.Code = "forbidden"
	// Busy refuses a request that may pass later.
	Busy = fault.Internal

	badMethod     fault.Code = "method_not_allowed"
	badGateway    fault.Code = "upstream_unavailable"
	tokenTooLarge fault.Code = "token_too_large"
	cancelled     fault.Code = "cancelled"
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

// statusCancelled is the customary status for the log when a caller has left. No caller sees it.
const statusCancelled = 499

// notSentHeader marks a refusal of a request that never reached the service, and that is therefore safe to repeat.
const notSentHeader = "Tokenbroker-Not-Sent"

type answer struct {
	status     int
	grpcStatus string
}

// A missing credential is never a 401: git and kubectl would blame the key and hide the cause.
var answers = map[fault.Code]answer{
	fault.BadRequest:         {http.StatusBadRequest, grpcInvalidArgument},
	InvalidKey:               {http.StatusUnauthorized, grpcUnauthenticated},
	Forbidden:                {http.StatusForbidden, grpcPermissionDenied},
	badMethod:                {http.StatusMethodNotAllowed, grpcUnimplemented},
	tokenTooLarge:            {http.StatusRequestHeaderFieldsTooLarge, grpcResourceExhausted},
	cancelled:                {statusCancelled, grpcUnavailable},
	badGateway:               {http.StatusBadGateway, grpcUnavailable},
	fault.CredentialRejected: {http.StatusBadGateway, grpcUnauthenticated},
	fault.TokenInvalid:       {http.StatusBadGateway, grpcUnauthenticated},
	fault.AccessDenied:       {http.StatusBadGateway, grpcPermissionDenied},
}

func answerFor(refusal *fault.Error) answer {
	return cmp.Or(answers[refusal.Code], answer{http.StatusServiceUnavailable, grpcUnavailable})
}

func hasType(h http.Header, part string) bool {
	return strings.Contains(strings.ToLower(h.Get("Content-Type")), part)
}

func isGRPC(h http.Header) bool    { return hasType(h, "application/grpc") }
func isGRPCWeb(h http.Header) bool { return hasType(h, "application/grpc-web") }

// Refuse answers a request that the host does not admit, and returns the HTTP status that stands for the refusal.
func (p *Proxy) Refuse(w http.ResponseWriter, r *http.Request, err error) (status int) {
	abandonBody(w, r)
	w.Header().Set(notSentHeader, "true")
	return p.writeRefusal(w, r, fault.From(err))
}

// abandonBody keeps a refusal from waiting for an upload that may never end.
func abandonBody(w http.ResponseWriter, r *http.Request) {
	if r.ContentLength != 0 && r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
		// Closing on bytes that are still arriving would reset the connection, and the refusal with it.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	}
}

// writeRefusal answers in the caller's protocol, so that the caller shows the cause.
func (p *Proxy) writeRefusal(w http.ResponseWriter, r *http.Request, refusal *fault.Error) int {
	answer, line, header := answerFor(refusal), fault.Line(refusal), w.Header()
	p.log.Debug("proxy refused a request", "target", p.spec.Name, "status", answer.status, "cause", refusal.Message)
	if isGRPC(r.Header) {
		// Trailers-only, the one form in which Argo CD's gRPC-web client reads an error.
		header.Set("Content-Type", r.Header.Get("Content-Type"))
		header.Set("Grpc-Status", answer.grpcStatus)
		header.Set("Grpc-Message", strings.ReplaceAll(url.PathEscape(line), "%20", " "))
		return answer.status
	}

	var own http.Header
	var body []byte
	if p.provider.Failure != nil {
		own, body = p.provider.Failure(r, answer.status, line)
	}
	if body == nil {
		own = http.Header{"Content-Type": {"application/json"}}
		body, _ = json.Marshal(fault.New(refusal.Code, line, ""))
	}
	switch answer.status {
	case http.StatusUnauthorized:
		if p.provider.Challenge != "" || header.Get("WWW-Authenticate") == "" { // The host may have set its own.
			header.Set("WWW-Authenticate", cmp.Or(p.provider.Challenge, "Bearer")+` realm="tokenbroker"`)
		}
	case http.StatusServiceUnavailable:
		header.Set("Retry-After", "1")
	}
	maps.Copy(header, own)
	w.WriteHeader(answer.status)
	_, _ = w.Write(body)
	return answer.status
}
