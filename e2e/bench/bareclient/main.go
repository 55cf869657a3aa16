// Command bareclient is a floor for the benchmarks: it prints one reply from a unix socket.
package main

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func main() {
	client := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", os.Args[1])
	}}}
	reply, err := client.Get("http://socket/")
	if err != nil {
		log.Fatal(err)
	}
	defer reply.Body.Close()
	_, _ = io.Copy(os.Stdout, reply.Body)
}
