package git

import (
	"bufio"
	"io"
	"net/url"
	"strings"

	"github.com/tokenbroker/tokenbroker/internal/fault"
	"github.com/tokenbroker/tokenbroker/internal/transport"
)

// AskedOrigin reads a request in git's credential format, and returns the origin for which git wants a password.
func AskedOrigin(request io.Reader) (string, error) {
	const maxRequest = 64 << 10
	fields := map[string]string{}
	lines := bufio.NewScanner(io.LimitReader(request, maxRequest))
	for lines.Scan() && lines.Text() != "" {
		key, value, _ := strings.Cut(lines.Text(), "=")
		// A second host can only have been smuggled in, through a crafted URL.
		_, twice := fields[key]
		if (key == "host" || key == "protocol") && (twice || strings.ContainsAny(value, "@/?#")) {
			return "", fault.Usage("git's request has two values for "+key, "check the URL of the remote or submodule")
		}
		fields[key] = value
	}
	if lines.Err() != nil {
		return "", fault.Usage("cannot read git's request: "+lines.Err().Error(), "this command is for git to call")
	}
	return transport.Origin(&url.URL{Scheme: fields["protocol"], Host: fields["host"]}), nil
}
