//go:build cgo && !race

package main

// Where a C compiler is installed, a plain `go install` links package net against
// the C library, and the binary would not start in the Alpine runner. So link
// statically, and leave out the C resolver, which cannot work that way.

// #cgo LDFLAGS: -static -Wl,--wrap=getaddrinfo -Wl,--unresolved-symbols=ignore-all
import "C"

import "net"

func init() { net.DefaultResolver.PreferGo = true }
