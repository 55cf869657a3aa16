package node

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/e2e/internal/harness"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// The files in config hold these addresses too.
const (
	nodeIP = "10.99.0.1"
	// sitesIP is the address of every name under example.com.
	sitesIP = "10.99.0.2"
)

// There is no default route, and no interface that leads out. Services need a route of their own before iptables rewrites them.
const networkSetup = `link set lo up
link add node0 type bridge
link set node0 up
address add 10.99.0.1/24 dev node0
address add 10.99.0.2/24 dev node0
address add 10.99.0.10/24 dev node0
route add 10.96.0.0/16 dev node0
`

// A Site is a server of the test, on the machine's loopback.
type Site struct {
	// URL is its origin. CA is the PEM certificate to trust, if that is https.
	URL string
	CA  []byte
}

func (n *Node) startNetwork(t testing.TB) {
	t.Helper()
	n.Inside(harness.Command{Path: "ip", Args: []string{"-batch", "-"}, Stdin: networkSetup}).Output(t)
	testkit.Check(t, inNetworkOf(n.pid, func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }))
	pair := testkit.Must(tls.X509KeyPair(PublicCA().Issue("*.example.com")))
	serve(t, n.Listen(t, sitesIP+":443"), func(caller net.Conn) { n.serveSite(caller, pair) })
}

// Publish makes a site answer in the node as https://name, with a certificate of
// PublicCA. The name must be directly under example.com.
func (n *Node) Publish(t testing.TB, name string, site Site) {
	t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sites[name] = site
	// Pods ask CoreDNS, but the node's own programs start before it does.
	harness.WriteFile(t, n.dir, "etc/hosts", harness.ReadFile(t, filepath.Join(n.dir, "etc/hosts"))+sitesIP+" "+name+"\n")
}

// Unpublish makes new connections to a site fail, and returns it for a later Publish.
func (n *Node) Unpublish(name string) Site {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer delete(n.sites, name)
	return n.sites[name]
}

// serveSite passes bytes, not requests, and lets the site choose the protocol, so gRPC and upgrades work.
func (n *Node) serveSite(caller net.Conn, pair tls.Certificate) {
	var site net.Conn
	front := tls.Server(caller, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		conn, protocols, err := n.dialSite(hello)
		site = conn
		return &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: protocols}, err
	}})
	err := front.Handshake()
	if site == nil {
		return
	}
	defer site.Close()
	if err == nil {
		join(front, site)
	}
}

func (n *Node) dialSite(hello *tls.ClientHelloInfo) (conn net.Conn, protocols []string, err error) {
	n.mu.Lock()
	site, published := n.sites[hello.ServerName]
	n.mu.Unlock()
	if !published {
		return nil, nil, errors.New("no such site")
	}
	origin := testkit.Must(url.Parse(site.URL))
	if origin.Scheme == "http" {
		conn, err = net.Dial("tcp", origin.Host)
		return conn, nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(site.CA)
	secure, err := tls.Dial("tcp", origin.Host, &tls.Config{RootCAs: roots, NextProtos: hello.SupportedProtos})
	if err != nil {
		return nil, nil, err
	}
	return secure, strings.Fields(secure.ConnectionState().NegotiatedProtocol), nil
}

// Listen opens an address in the node until the test ends. Pods can reach any
// port of 10.99.0.2 but 443, under any name below example.com.
func (n *Node) Listen(t testing.TB, addr string) (listener net.Listener) {
	t.Helper()
	testkit.Check(t, inNetworkOf(n.pid, func() (err error) {
		listener, err = net.Listen("tcp", addr)
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// Dial connects from within the node: to the IP address of a pod or a Service,
// or to a name under example.com. It fits http.Transport's DialContext.
func (n *Node) Dial(ctx context.Context, network, addr string) (conn net.Conn, err error) {
	host, port, _ := net.SplitHostPort(addr)
	if strings.HasSuffix(host, ".example.com") {
		host = sitesIP
	}
	if net.ParseIP(host) == nil {
		// The machine's resolver would be asked, not the node's.
		return nil, fmt.Errorf("%s is neither an IP address nor under example.com", addr)
	}
	err = inNetworkOf(n.pid, func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(host, port))
		return err
	})
	return conn, err
}

// Forward makes an address on the machine's loopback lead to one in the node.
func (n *Node) Forward(t testing.TB, from, to string) {
	t.Helper()
	listener, err := net.Listen("tcp", from)
	testkit.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	serve(t, listener, func(caller net.Conn) {
		if inside, err := n.Dial(context.Background(), "tcp", to); err == nil {
			defer inside.Close()
			join(caller, inside)
		}
	})
}

// serve handles each connection, and closes those that outlast the test.
func serve(t testing.TB, listener net.Listener, handle func(net.Conn)) {
	ended, end := context.WithCancel(context.Background())
	t.Cleanup(end)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				defer context.AfterFunc(ended, func() { _ = conn.Close() })()
				handle(conn)
			}()
		}
	}()
}

// join copies both ways until either side has finished.
func join(a, b net.Conn) {
	finished := make(chan struct{}, 2)
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		finished <- struct{}{}
	}
	go pass(a, b)
	go pass(b, a)
	<-finished
}
