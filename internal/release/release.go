// Package release says which version of kauri this program has.
package release

import (
	"cmp"
	"runtime/debug"
	"slices"
)

const module = "github.com/kauri/kauri"

// name is set by the linker in a release, which may be built without git.
var name string

// Version returns the release, or else the tag or commit that Go recorded.
func Version() string { return cmp.Or(name, recorded(), "(devel)") }

// recorded also looks among the dependencies, since a broker may be part of another program.
func recorded() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, m := range slices.Concat(info.Deps, []*debug.Module{&info.Main}) {
		if m.Path == module {
			return m.Version
		}
	}
	return ""
}
