package transport

import "fmt"

// LargeToken is the size from which a token is the likely cause of HTTP 431.
// Servers commonly take 8 KiB of headers, and Argo CD's client sends the token twice.
const LargeToken = 2 << 10

// ExplainLargeToken gives the cause and the cure when a server refuses a request's headers as too large.
func ExplainLargeToken(size int) (cause, hint string) {
	return fmt.Sprintf("the token has %d bytes, and the service or a gateway in front of it "+
			"refuses headers that large (HTTP 431)", size),
		"ask for the scope groups_name in place of groups, use a claim map, or raise that server's limit on headers"
}
