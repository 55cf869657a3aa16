package proxy

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// linkTarget finds the next address in a Link header, or a quoted parameter to pass over.
var linkTarget = regexp.MustCompile(`<[^>]*>|"(?:[^"\\]|\\.)*"`)

// localizeHeader points the addresses that a client follows back at the proxy.
// asked is the URL of the request to the upstream.
func (c *call) localizeHeader(header http.Header, asked *url.URL) {
	for _, name := range [...]string{"Location", "Content-Location"} {
		for i, address := range header[name] {
			header[name][i] = c.localize(address, asked)
		}
	}
	for i, links := range header["Link"] {
		header["Link"][i] = linkTarget.ReplaceAllStringFunc(links, func(part string) string {
			if part[0] != '<' {
				return part
			}
			address := part[1 : len(part)-1]
			// A service that is reached by an inner name links to its next page by its public one.
			if page, query, _ := strings.Cut(address, "?"); query != "" && hasPath(page, asked) {
				address = "?" + query
			}
			return "<" + c.localize(address, asked) + ">"
		})
	}
}

func hasPath(address string, asked *url.URL) bool {
	u, err := url.Parse(address)
	return err == nil && u.Path == asked.Path
}

// localize returns the proxy's address for one within the target. Any other is
// only made absolute: the client has nothing but the key to take there.
func (c *call) localize(address string, asked *url.URL) string {
	// The query and the fragment stay exactly as they were written.
	page, suffix := address, ""
	if i := strings.IndexAny(address, "?#"); i >= 0 {
		page, suffix = address[:i], address[i:]
	}
	u, err := asked.Parse(page)
	if err != nil {
		return address
	}
	if strings.HasPrefix(suffix, "?") {
		u.RawQuery = ""
	}
	rest, within := strings.CutPrefix(u.RequestURI(), c.upstream.EscapedPath())
	if within && transport.Within(u.String(), c.upstream.String()) {
		return c.caller.URL + rest + suffix
	}
	return u.String() + suffix
}
