package text

import (
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode reads a file as Windows may have saved it: UTF-8 or UTF-16, behind a byte order mark.
func Decode(content []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return strings.TrimLeft(string(decoded), "\ufeff")
}
