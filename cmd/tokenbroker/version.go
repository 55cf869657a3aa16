package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set by the linker for a release.
var version string

func releaseVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		return cmp.Or(version, info.Main.Version, "devel")
	}
	return cmp.Or(version, "devel")
}

func printVersion(context.Context) error {
	return result(fmt.Sprintf("tokenbroker %s (%s, %s/%s)\n",
		releaseVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH))
}
