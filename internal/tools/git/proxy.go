package git

import (
	"bytes"
	"cmp"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// routeThroughProxy returns the settings that lead git to a forge's proxy, and deals with what would beat them.
func (b *builder) routeThroughProxy(t client.Target, key, header string) []setting {
	service, _ := url.Parse(serviceOf(t)) // The settings have been checked.
	local := "http://" + t.Proxy
	b.setHelper(local, t)
	b.addToBundle(t.GitCAFile)
	// git-lfs sends nothing for loopback through a proxy, and finds no certificate for a URL with a path.
	// For these, and for NO_PROXY, the address as the target spells it is rewritten to the proxy's own.
	if b.staysInNoProxy(service.Hostname()) || transport.IsLoopback(service.Hostname()) || service.Path != "" {
		b.set("url."+local+"/.insteadOf", serviceOf(t)+"/")
		b.set("http."+local+".proxy", "")
		b.setHeaders(local, serviceOf(t), header)
	}
	// With a name and no password, git asks the helper, which then says why there is no key.
	user := strings.TrimSuffix("tokenbroker:"+key, ":")
	return []setting{
		{"proxy", "http://" + user + "@" + t.Proxy}, {"proxyAuthMethod", "basic"}, {"sslCAInfo", t.GitCAFile},
	}
}

// addToBundle adds the proxy's certificate to a copy of GIT_SSL_CAINFO, which beats every setting.
func (b *builder) addToBundle(certificateFile string) {
	const name = "GIT_SSL_CAINFO"
	if !b.lacks(name, certificateFile) {
		return
	}
	var err error
	bundle := slices.Concat(read(certificateFile), read(b.variable(name)))
	if b.variables[name], err = b.Dir.Store("git-roots", bundle); err != nil {
		b.stop("cannot add the proxy's certificate to "+name+": "+err.Error(), "unset "+name)
	}
}

// lacks reports whether a variable names a file that does not have all of ours in it.
func (b *builder) lacks(variable, ours string) bool {
	return b.variable(variable) != "" && !bytes.Contains(read(b.variable(variable)), bytes.TrimSpace(read(ours)))
}

func read(path string) []byte {
	content, _ := files.ReadLimited(path, 16<<20)
	return content
}

// staysInNoProxy reports whether NO_PROXY leads git past the proxy. Where no variable names a
// proxy, no other tool needs the entries that cover host, so they are taken out instead.
func (b *builder) staysInNoProxy(host string) (stays bool) {
	covers := func(entry string) bool {
		_, network, err := net.ParseCIDR(entry)
		name, _, _ := strings.Cut(strings.TrimLeft(entry, "*."), ":")
		return err == nil && network.Contains(net.ParseIP(host)) || entry == "*" ||
			strings.HasSuffix("."+strings.ToLower(host), "."+strings.ToLower(name))
	}
	e := b.Inherited
	isNeeded := cmp.Or(e["HTTPS_PROXY"], e["https_proxy"], e["HTTP_PROXY"], e["http_proxy"],
		e["ALL_PROXY"], e["all_proxy"]) != ""
	for _, name := range []string{"NO_PROXY", "no_proxy"} {
		entries := strings.Fields(strings.ReplaceAll(b.variable(name), ",", " "))
		if !slices.ContainsFunc(entries, covers) {
			continue
		}
		if stays = isNeeded; !stays {
			b.variables[name] = strings.Join(slices.DeleteFunc(entries, covers), ",")
		}
	}
	return stays
}
