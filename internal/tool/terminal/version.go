package terminal

import (
	"fmt"
	"runtime"

	"github.com/kauri/kauri/internal/release"
)

// Version names this build, for --version.
func Version() string {
	return fmt.Sprintf("%s %s %s/%s", release.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
