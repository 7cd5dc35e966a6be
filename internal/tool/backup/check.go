package backup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// Check returns what would stop a restore from a backup, short of reading its batches: a damaged catalog, or a
// copy that is missing or is not the one listed. A directory without a catalog has no such faults. The error means that it could not look.
func Check(ctx context.Context, path string) (faults []error, _ error) {
	dir := manifest.Dir{FS: vfs.OS(), Path: path}
	if isBackup, _ := has(dir, datadir.CatalogName); !isBackup {
		return nil, nil
	}
	d, err := openBackup(dir)
	if errors.Is(err, errDamagedFile) || errors.Is(err, errUnfinished) {
		return []error{err}, nil
	} else if err != nil {
		return nil, err
	}
	defer d.lock.Close()
	found := make([]error, len(d.Copies))
	var indexes []int
	for i := range d.Copies {
		if d.Copies[i].hasLog() {
			indexes = append(indexes, i)
		}
	}
	err = inParallel(ctx, indexes, func(_ context.Context, i int) error {
		_, err := d.locate(&d.Copies[i])
		if isDamage(err) {
			found[i], err = fmt.Errorf("the copy of %s is missing or damaged: %w", d.Copies[i].name, withoutRepairAdvice(err)), nil
		}
		return err
	})
	return slices.DeleteFunc(found, func(fault error) bool { return fault == nil }), err
}
