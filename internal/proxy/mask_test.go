package proxy

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"compress/zlib"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tokenbroker/tokenbroker/internal/testkit"
)

func masked(credential string, body io.Reader) string {
	var out strings.Builder
	_, _ = io.Copy(&out, &maskingReader{ReadCloser: io.NopCloser(body), secrets: secretsOf(credential)})
	return out.String()
}

func TestEscapedCredentialIsMasked(t *testing.T) {
	const credential = `Ab3+Cd4/Ef5&Gh6<Ij7"Kl8\Mn9%Op0==`
	each := func(format string) string {
		return regexp.MustCompile(`\W`).ReplaceAllStringFunc(credential, func(char string) string { return fmt.Sprintf(format, char[0]) })
	}
	inJSON, _ := json.Marshal(credential)
	for name, form := range map[string]string{
		"plain":            credential,
		"query":            url.QueryEscape(credential),
		"path":             url.PathEscape(credential),
		"lower-case hex":   each("%%%02x"),
		"query in a query": url.QueryEscape(url.QueryEscape(credential)),
		"JSON":             string(inJSON[1 : len(inJSON)-1]),
		"JSON from PHP":    strings.NewReplacer(`/`, `\/`, `"`, `\"`, `\`, `\\`).Replace(credential),
		"JSON from .NET":   each(`\u%04X`),
		"HTML":             html.EscapeString(credential),
		"HTML in hex":      each("&#x%X;"),
	} {
		body, stars := "[ "+form+" ]", strings.Repeat("*", len(form))
		if got := masked(credential, strings.NewReader(body)); got != "[ "+stars+" ]" {
			t.Errorf("%s: got %s", name, got)
		}
		if got := masked(credential, iotest.OneByteReader(strings.NewReader(body))); got != "[ "+form[:minHeld-1]+stars[minHeld-1:]+" ]" {
			t.Errorf("%s, a byte at a time: got %s", name, got)
		}
	}
	for _, before := range []string{"", "a", "ab"} {
		encoded := base64.StdEncoding.EncodeToString([]byte(before + credential + "after"))
		testkit.WantIn(t, masked(credential, strings.NewReader(encoded)), strings.Repeat("*", 40))
	}
}

func TestEveryKindOfReplyIsMasked(t *testing.T) {
	typed := func(contentType, format string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			fmt.Fprintf(w, format, secret)
		}
	}
	packed := func(encoding string, pack func(io.Writer) io.WriteCloser) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", encoding)
			w.WriteHeader(http.StatusBadRequest)
			packer := pack(w)
			fmt.Fprint(packer, secret)
			_ = packer.Close()
		}
	}
	gzipped := func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }
	for name, c := range map[string]struct {
		upstream     http.HandlerFunc
		header, want string
	}{
		"capitals":          {typed("Application/JSON", `"%s"`), "Accept: */*", `"*****`},
		"binary":            {typed("application/vnd.kubernetes.protobuf", "k8s\x00%s"), "Accept: */*", "k8s\x00*****"},
		"gRPC-web trailers": {typed("application/grpc-web+proto", "\x80\x00\x00\x00\x29grpc-message: %s\r\n"), "Content-Type: application/grpc-web+proto", "grpc-message: *****"},
		"a gRPC message":    {typed("application/grpc", "\x00\x00\x00\x00\x19%s"), "Content-Type: application/grpc", "\x19*****"},
		"gzip for a range":  {packed("gzip", gzipped), "Range: bytes=0-", "*****"},
		"x-gzip":            {packed("X-Gzip", gzipped), "Accept: */*", "*****"},
		"deflate":           {packed("deflate", func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }), "Accept: */*", "*****"},
		"unknown packing":   {packed("br", gzipped), "Accept-Encoding: br", "withheld the service's error page"},
		"early hints": {func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</"+secret+">")
			w.WriteHeader(http.StatusEarlyHints)
		}, "Accept: */*", "103 Early Hints\nLink: </*****"},
	} {
		reply := newRig(t, "generic", c.upstream).send("GET /", c.header)
		if !strings.Contains(reply, c.want) || strings.Contains(reply, secret) || strings.Contains(reply, "Content-Encoding") {
			t.Errorf("%s: got %q", name, reply)
		}
	}
}

func TestADownloadIsWholeOrFails(t *testing.T) {
	r := newRig(t, "forgejo", func(w http.ResponseWriter, r *http.Request) {
		padding := strings.Repeat("x", testkit.Must(strconv.Atoi(r.FormValue("size"))))
		content := padding + strings.Replace(r.FormValue("text"), "SECRET", secret, 1) + "\n"
		w.Header().Set("Content-Type", cmp.Or(r.FormValue("type"), "text/plain"))
		w.Header()["Content-Disposition"] = r.Form["disposition"]
		w.Header().Set("Content-Length", strconv.Itoa(len(content)))
		fmt.Fprint(w, content)
	})
	for query, want := range map[string]string{
		"size=9&text=SECRET": "stopped a download that holds the credential",
		"size=9&text=SECRET&type=application/x-www-form-urlencoded":       "stopped a download",
		"size=9&text=SECRET&type=application/json&disposition=attachment": "stopped a download",
		"size=9&text=SECRET&type=application/json":                        "x*****",
		"size=9&text=" + secret[:20]:                                      "x" + secret[:20] + "\n",
		"size=100000&text=harmless":                                       "xharmless\n",
		"size=100000&text=SECRET":                                         io.ErrUnexpectedEOF.Error(),
	} {
		_, reply, _ := r.open("GET /a/b/raw/file?" + query)
		body, err := io.ReadAll(reply.Body)
		_ = reply.Body.Close()
		if got := fmt.Sprint(string(body), err); !strings.Contains(got, want) || strings.Contains(got, secret) {
			t.Errorf("%s: got %s", query, got[max(0, len(got)-200):])
		}
	}
	testkit.WantIn(t, r.send("POST /?size=9\nbody"), "200 OK", "Content-Length: 10")
}

func TestMessageThatEndsLikeTheCredentialIsNotHeldBack(t *testing.T) {
	message, buffer := []byte("\x00\x00\x00\x00\x03"+secret[:minHeld-1]), make([]byte, bufferSize)
	reader := maskingReader{ReadCloser: io.NopCloser(bytes.NewReader(message)), secrets: secretsOf(secret)}
	if n, _ := reader.Read(buffer); !bytes.Equal(buffer[:n], message) {
		t.Errorf("got %q", buffer[:n])
	}
}
