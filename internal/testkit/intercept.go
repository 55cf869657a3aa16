package testkit

import (
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tokenbroker/tokenbroker/internal/devissuer"
)

// The ends of the issuer's paths.
const (
	TokenPath     = "/oauth2/token"
	KeysPath      = "/public_key.jwk"
	DiscoveryPath = "/openid-configuration"
)

// On answers the requests whose path ends with suffix, and leaves the rest to the issuer.
func On(suffix string, handler http.HandlerFunc) devissuer.Interceptor {
	return func(w http.ResponseWriter, r *http.Request, issuer http.Handler) {
		if strings.HasSuffix(r.URL.Path, suffix) {
			handler(w, r)
		} else {
			issuer.ServeHTTP(w, r)
		}
	}
}

// Reply answers with a status and a JSON body.
func Reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Hang answers nothing until the client gives up.
func Hang(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
	// The server would now send an empty 200, which a client that is closing its TLS can still read.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0))
}

// Echo is an error page that quotes the whole request.
func Echo(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/html")
	body, _ := io.ReadAll(r.Body)
	w.WriteHeader(http.StatusBadGateway)
	_, _ = io.WriteString(w, "<html><h1>Bad gateway</h1><pre>"+string(body)+"</pre></html>")
}
