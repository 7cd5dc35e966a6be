package chaos

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// smallJournal is used up within a second or so, so that faults meet its checkpoints.
const smallJournal = "1048576"

func dependsOnJournal(disk vfs.FS, dataDir string) bool {
	names, _ := disk.List(dataDir) // a node that has yet to make its directory has no journal
	return slices.ContainsFunc(names, func(name string) bool {
		slots, err := manifest.Dir{FS: disk, Path: filepath.Join(dataDir, name)}.ReadMark()
		return err == nil && slots.Mark.DependsOnJournal()
	})
}

func (c *cluster) awaitJournal(disk vfs.FS, dataDir string) {
	c.await("a partition to depend on the journal", func(context.Context, *kadm.Client) error {
		if !dependsOnJournal(disk, dataDir) {
			return errors.New("none does")
		}
		return nil
	})
}

// noteJournal looks at the disk of a node that has just crashed.
func (c *cluster) noteJournal(disk vfs.FS, dataDir string) {
	if dependsOnJournal(disk, dataDir) {
		c.journaledCrashes++
	}
}
