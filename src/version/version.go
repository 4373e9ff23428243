// Package version names the release that this binary was built from.
package version

// Version is set by the linker.
var Version = "dev"
