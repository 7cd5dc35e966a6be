package replica

// This file is for tools that work on the replicas' directories of a stopped node.

import (
	"errors"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
)

// IsHealing reports whether a directory with these files is that of a replica which was damaged, and
// is being copied anew. It still has its old segments.
func IsHealing(names []string) bool { return slices.ContainsFunc(names, isSetAside) }

// KeepOldSegments turns those old segments into set-aside files. The broker would otherwise
// remove them once the replica is in the ISR, however little it had copied.
func KeepOldSegments(dir manifest.Dir, leaderEpoch int32) error {
	names, err := dir.FS.List(dir.Path)
	for _, name := range names {
		if isSetAside(name) {
			err = errors.Join(err, dir.FS.Rename(dir.File(name), dir.File(manifest.KeptAsideName(name, leaderEpoch))))
		}
	}
	return errors.Join(err, dir.Sync())
}
