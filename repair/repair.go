// Package repair mends a log that does not open or read, as the command logdump repair --apply does.
// It cannot bring back what is gone: if a replica or a backup has the lost offsets, restore that instead.
//
// These things always hold:
//
//   - Every file that a repair changes is saved first, along with a script that undoes the repair.
//   - The [Report] names every acknowledged record that is lost, or the offset from which some may be.
//   - No aborted record becomes visible, and no transaction that had ended is left open.
//   - A half-repaired log does not open, and the next call finishes the same repair.
//
// docs/repair.md says what a repair does about each fault.
package repair

import (
	"cmp"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/vfs"
)

// Options configure a repair. The zero Options keep every sound record, and save the originals.
type Options struct {
	// Truncate ends the log at the first lost offset, as a write-ahead log must. The offsets from
	// there on are given out again. By default they stay, and the lost ones become a gap.
	Truncate bool
	// Backup is a new or empty directory for the originals, outside the log's directory and its Set's.
	// The default is beside those: for /data/orders it is /data/orders.before-repair/orders.1, or
	// /data.before-repair/orders.1 if /data is a Set or a queue.
	// Later repairs count on. Nothing ever removes it.
	Backup string
	// FS is the file system. The default is the operating system's.
	FS vfs.FS
}

// Log reads all of the log in dir, and mends it. A sound log is left as it is. The log must be
// closed, and so must its Set, or the error is [vfs.ErrLocked]. A missing directory is [io/fs.ErrNotExist].
//
// After an error the log is as it was if [Report.Backup] is empty. Otherwise it may not
// open until another call has finished the repair. That call keeps to the first one's options.
func Log(dir string, opts Options) (Report, error) {
	plan, err := repair.Prepare(manifest.Dir{FS: cmp.Or(opts.FS, vfs.OS()), Path: dir}, repair.Options{Truncate: opts.Truncate})
	if err != nil {
		return Report{}, err
	}
	defer plan.Close()
	err = plan.Apply(opts.Backup)
	return reportOf(plan), err
}
