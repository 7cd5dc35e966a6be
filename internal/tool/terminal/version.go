package terminal

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
)

// release is set by the linker in a release, which may be built without git.
var release string

// Version names this build: the release, or else the tag or commit that Go recorded.
func Version() string {
	var recorded string
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", cmp.Or(release, recorded, "(devel)"), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
