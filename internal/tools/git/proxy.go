package git

import (
	"bytes"
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/tokenbroker/tokenbroker/broker/client"
	"github.com/tokenbroker/tokenbroker/internal/files"
	"github.com/tokenbroker/tokenbroker/internal/text"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// routeThroughProxy returns the settings that lead git to a forge's proxy, and deals with what would beat them.
func (b *builder) routeThroughProxy(t client.Target, key, header string) []setting {
	service, _ := url.Parse(serviceOf(t)) // The settings have been checked.
	local := "http://" + t.Proxy
	b.setHelper(local, t)
	// GIT_SSL_CAINFO beats every setting, so git gets a copy of that file with the certificate in it.
	theirs, ours := b.variable("GIT_SSL_CAINFO"), read(t.GitCAFile)
	if theirs != "" && !bytes.Contains(read(theirs), ours) {
		b.variables["GIT_SSL_CAINFO"] = b.store("git-roots", append(ours, read(theirs)...))
	}
	// git-lfs sends nothing for loopback through a proxy, and finds no certificate for a URL with a path.
	// For these, and for NO_PROXY, addresses are also rewritten to the proxy's own.
	if b.staysInNoProxy(service.Hostname()) || transport.IsLoopback(service.Hostname()) || service.Path != "" {
		// git ignores the capitals. They keep export from dropping a user's own include.path.
		b.set("Include.Path", b.store("git-rules", b.rewritingRules(serviceOf(t)+"/", local+"/")))
		b.set("http."+local+".proxy", "")
		b.setHeaders(local, serviceOf(t), header)
	}
	// With a name and no password, git asks the helper, which then says why there is no key.
	user := strings.TrimSuffix("tokenbroker:"+key, ":")
	return []setting{
		{"proxy", "http://" + user + "@" + t.Proxy}, {"proxyAuthMethod", "basic"}, {"sslCAInfo", t.GitCAFile},
	}
}

// rewritingRules is a file of git's settings that leads from the service to the proxy.
// git matches these rules letter by letter, so they cannot cover every spelling.
func (b *builder) rewritingRules(service, proxy string) (file []byte) {
	add := func(from, name, to string) { file = fmt.Appendf(file, "[url %q]\n%s = %q\n", proxy+to, name, from) }
	users := []string{"", "git@", "oauth2@", "token@", "x-access-token@"}
	for _, s := range b.existing {
		// A token in the place of a user's name must not be copied into a file.
		remote, err := url.Parse(s.value)
		if err == nil && transport.Within(s.value, service) && !text.LooksLikeToken(remote.User.Username()) {
			users = append(users, remote.User.Username()+"@")
		}
		// git applies one rule to an address: the longest, or of equals the user's. So a rule of
		// the user's that leads to the service gets a twin for each character that can come next.
		if rest, leadsThere := strings.CutPrefix(s.url, service); leadsThere && s.section == "url" {
			for next := '-'; next <= 'z'; next++ {
				add(s.value+string(next), s.name, rest+string(next))
			}
		}
	}
	for _, user := range users {
		add(strings.Replace(service, "://", "://"+user, 1), "insteadOf", "")
	}
	return file
}

func (b *builder) store(kind string, content []byte) string {
	path, err := b.Dir.Store(kind, content)
	if err != nil {
		b.stop("cannot write a file for git: "+err.Error(), "set TMPDIR to a writable folder")
	}
	return path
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
