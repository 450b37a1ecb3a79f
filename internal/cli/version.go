package cli

import "runtime/debug"

// release is the version that the linker sets, in scripts/release/build and the Dockerfile.
var release string

// getVersion returns release, or else the module version that the Go toolchain recorded.
func getVersion() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
