// Command bareserver is a floor for the benchmarks: `bareserver SOCKET BODY`
// serves one fixed reply, and `bareserver ADDRESS URL` is a plain reverse proxy.
package main

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
)

func main() {
	address, reply := os.Args[1], os.Args[2]
	network, handler := "unix", http.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, reply)
	}))
	if upstream, err := url.Parse(reply); err == nil && !strings.HasPrefix(address, "/") {
		// With the default of two idle connections it would mostly measure TLS handshakes.
		network, handler = "tcp", &httputil.ReverseProxy{
			Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(upstream) },
			Transport: &http.Transport{MaxIdleConnsPerHost: 64},
		}
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		log.Fatal(err)
	}
	log.Print("listening")
	log.Fatal(http.Serve(listener, handler))
}
