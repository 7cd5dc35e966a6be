package partition

// These steps carry out a cut or a reset that the mark has committed. The truncation
// runs them, and after a crash Open does. So they go only by the mark and the
// directory's layout, may be repeated, and end by committing a mark without an intent.

import (
	"slices"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// finishCut carries out a committed Cut. x holds the batches that stay in the
// segment being cut.
func (t *truncator) finishCut(layout *manifest.Layout, x *segment.Indexer) (err error) {
	mark := t.ledger.mark()
	base, end := mark.Tail.Base, mark.Target
	// If the cut fell in a gap, only a file's name can say where the log ends.
	inGap := x.Summary().Next < end
	doomed := append(manifest.IndexNames(base), layout.Leftovers...)
	if inGap {
		err = t.replaceByEmpty(doomed, end)
	} else {
		err = t.dir.RemoveAll(doomed)
	}
	if err != nil {
		return err
	}
	if err := kafkadir.Rewind(t.dir.Dir, layout.Names, end); err != nil {
		return err
	}
	if err := t.dir.cutFile(base, mark.Tail.Size, layout.Kept); err != nil {
		return err
	}
	t.dir.saveIndexes(x)
	t.tail.resting = manifest.Describe(x, end)

	var sealed []manifest.Segment
	if inGap {
		sealed = append(sealed, t.tail.resting)
		t.tail.resting = manifest.Describe(segment.NewIndexer(end, x.Open()), end)
	}
	if err := t.tail.commitRest(sealed); err != nil {
		return err
	}
	return t.dir.Remove(manifest.CutName)
}

// finishReset carries out a committed Reset.
func (t *truncator) finishReset(layout *manifest.Layout) error {
	mark := t.ledger.mark()
	if err := t.replaceByEmpty(layout.Leftovers, mark.Target); err != nil {
		return err
	}
	if err := kafkadir.Rewind(t.dir.Dir, layout.Names, mark.Target); err != nil {
		return err
	}
	t.tail.resting = mark.Tail
	return t.tail.commitRest(nil)
}

// replaceByEmpty removes the doomed files and leaves an empty segment at base.
// The new name is there before any other goes, so that the names alone always tell
// the next offset. A full disk takes no new file, so there the newest doomed segment
// is emptied and renamed.
func (t *truncator) replaceByEmpty(doomed []string, base int64) error {
	name, reused := manifest.LogName(base), base
	if !slices.Contains(doomed, name) {
		reused = newestSegment(doomed)
		original := reused // whose permissions the new file gets
		if original < 0 {
			original = t.ledger.mark().Tail.Base
		}
		var err error
		if spare := segment.Name(base, manifest.SpareExt); slices.Contains(doomed, spare) {
			err = t.dir.FS.Rename(t.dir.File(spare), t.dir.File(name))
		} else {
			err = t.dir.createEmpty(name, manifest.LogName(original))
		}
		if err == nil {
			return t.dir.RemoveAll(doomed)
		}
		if reused < 0 || !vfs.IsFull(err) {
			return err
		}
	}
	reusedName := manifest.LogName(reused)
	if err := t.dir.RemoveAll(slices.DeleteFunc(slices.Clone(doomed), func(n string) bool { return n == reusedName })); err != nil {
		return err
	}
	if err := t.dir.cutFile(reused, 0, nil); err != nil || reused == base {
		return err
	}
	return t.dir.FS.Rename(t.dir.File(reusedName), t.dir.File(name))
}

// newestSegment returns the highest base of a .log file among names, or -1.
func newestSegment(names []string) int64 {
	newest := int64(-1)
	for _, name := range names {
		if base, ext, _ := segment.ParseName(name); ext == segment.LogExt {
			newest = max(newest, base)
		}
	}
	return newest
}
