package sidecar_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

// A held is what a running tool holds on to.
type held struct{ key, address, ca, gitCA string }

func (r running) target(t *testing.T, name string) (described client.Target, key string) {
	t.Helper()
	described, err := r.socket.Target(t.Context(), name)
	testkit.Check(t, err)
	key, err = r.socket.Key(t.Context(), name)
	testkit.Check(t, err)
	return described, key
}

func forgeSettings(t *testing.T, w *testkit.World, url string) []string {
	return []string{
		"TARGETS=forgejo", "TARGET_FORGEJO_URL=" + url,
		"TARGET_FORGEJO_STATIC_TOKEN_FILE=" + testkit.Write(t, w.Home+"/static", staticToken),
	}
}

const staticToken = "0123456789abcdef0123456789abcdef01234567"

func TestKeyPortAndCertificatesOutlastARestart(t *testing.T) {
	w := testkit.NewWorld(t)
	restart := func(name string) (h held) {
		t.Run(name, func(t *testing.T) {
			forge, key := start(t, w, forgeSettings(t, w, "https://git.example.com")...).target(t, "forgejo")
			h = held{key, forge.Proxy, testkit.Read(forge.ProxyCAFile), testkit.Read(forge.GitCAFile)}
		})
		return h
	}
	first := restart("first")
	if again := restart("again"); again != first {
		t.Errorf("a restart changed %v to %v", first, again)
	}

	squatter := testkit.Must(net.Listen("tcp", first.address))
	moved := restart("port taken")
	testkit.Check(t, squatter.Close())
	if moved.address == first.address || moved.key == first.key || moved != restart("port free again") {
		t.Errorf("with its port taken, %v became %v", first, moved)
	}

	testkit.Check(t, os.Remove(w.Dir+"/proxy/forgejo.port"))
	if released := restart("a folder with no port"); released.key != moved.key {
		t.Error("the key was not kept")
	}

	for _, path := range testkit.Must(filepath.Glob(w.Dir + "/proxy/*")) {
		testkit.Write(t, path, "-"+testkit.Read(path)[:3])
	}
	if mended := restart("damaged"); len(mended.key) != len(first.key) || mended.ca == first.ca || mended.gitCA == first.gitCA {
		t.Errorf("the damaged files gave %v", mended)
	}
}

func trusting(file, serverName string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(testkit.Read(file)))
	return &tls.Config{RootCAs: roots, ServerName: serverName}
}

func TestOnePortTakesTLSAndPlainText(t *testing.T) {
	w := testkit.NewWorld(t)
	service, ca := testkit.TLSServer(t, http.RedirectHandler("/next", http.StatusFound))
	r := start(t, w, append(forgeSettings(t, w, service.URL), "TARGET_FORGEJO_CA_FILE="+testkit.Write(t, w.Home+"/ca", string(ca)))...)
	forge, key := r.target(t, "forgejo")
	silent := testkit.Must(net.Dial("tcp", forge.Proxy))
	defer silent.Close()
	for _, scheme := range []string{"http", "https"} {
		for _, major := range []int{1, 2} {
			web := &http.Transport{TLSClientConfig: trusting(forge.ProxyCAFile, ""), Protocols: new(http.Protocols)}
			web.Protocols.SetHTTP1(major == 1)
			web.Protocols.SetHTTP2(major == 2)
			web.Protocols.SetUnencryptedHTTP2(major == 2)
			request := testkit.Must(http.NewRequest(http.MethodGet, scheme+"://"+forge.Proxy, nil))
			request.Header.Set("Authorization", "token "+key)
			reply, err := web.RoundTrip(request)
			testkit.Check(t, err)
			if reply.ProtoMajor != major || reply.Header.Get("Location") != forge.URL+"/next" {
				t.Errorf("%s over HTTP/%d: got %v", scheme, major, reply)
			}
			_ = reply.Body.Close()
			web.CloseIdleConnections()
		}
	}
}

func TestEachCertificateVouchesForLittle(t *testing.T) {
	w := testkit.NewWorld(t)
	forge, _ := start(t, w, forgeSettings(t, w, "https://git.example.com")...).target(t, "forgejo")
	for file, want := range map[string]string{
		forge.ProxyCAFile: "false [localhost] [127.0.0.1 ::1]", forge.GitCAFile: "false [git.example.com] []",
	} {
		block, rest := pem.Decode([]byte(testkit.Read(file)))
		certificate := testkit.Must(x509.ParseCertificate(block.Bytes))
		got := fmt.Sprint(certificate.IsCA, certificate.DNSNames, certificate.IPAddresses)
		if got = strings.Replace(got, "::1 127.0.0.1", "::1", 1); got != want || len(rest) > 0 {
			t.Errorf("%s: got %s, and %d more bytes", file, got, len(rest))
		}
	}
	if beside := testkit.Must(filepath.Glob(filepath.Dir(forge.ProxyCAFile) + "/*")); len(beside) != 1 {
		t.Errorf("tools trust that whole folder, which holds %v", beside)
	}
}
