package partition

// This file has the directory that a backup writes. backup.go has the overview.
//
// The directory stays the earlier backup until one commit of its mark:
//
//   - New segments and indexes are written under staged names, which Open takes for leftovers.
//   - The tail grows in place, but only under a mark that cuts it back to where it ended.
//
// The new mark has the intent Install, under which the staged files count. So whether a backup is
// to be finished or given up, all that is left to do is Open's recovery, which [settleBackup] runs.

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/kauri/kauri/index"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/timeindex"
	"github.com/kauri/kauri/vfs"
)

// A target is a backup's directory, locked.
type target struct {
	manifest.Dir
	origin *origin
	lock   io.Closer

	// The earlier backup.
	record  manifest.Backup
	layout  *manifest.Layout
	mark    manifest.Mark
	earlier map[int64]manifest.Segment // by base; those that have lost their indexes are left out, and so copied again

	staged   map[int64]stagedSegment // by base
	changed  bool                    // a file has been written
	extended bool                    // and the earlier tail is among them

	uncommitted manifest.Mark // of an earlier [Log.StageBackup], whose segments are among the staged ones
}

// A stagedSegment is ready to be committed. Its Until is set only then.
type stagedSegment struct {
	manifest.Segment
	kept bool // the earlier backup's files are right as they are
}

// openTarget refuses a directory before it changes anything in it.
func openTarget(o *origin, path string) (*target, error) {
	dir, made, err := o.makeDir(path)
	if err != nil {
		return nil, err
	}
	t := &target{Dir: dir, origin: o, staged: map[int64]stagedSegment{}}
	if t.lock, err = dir.FS.Lock(dir.Path); err == nil {
		if err = t.load(); err == nil {
			return t, nil
		}
		err = errors.Join(err, t.lock.Close())
	}
	if made {
		_ = dir.FS.Remove(dir.Path) // which takes it only if it is empty, and would open as an empty log
	}
	return nil, err
}

func (t *target) load() (err error) {
	if t.layout, err = t.Survey(); err != nil {
		return err
	}
	if t.record, err = t.origin.admit(t.layout); err != nil {
		return err
	}
	if !t.layout.Marked {
		if err := t.claim(); err != nil {
			return err
		}
	}
	if !t.isAtRest() {
		spared, err := t.takeOverStaged()
		if err != nil {
			return err
		}
		if err := settleBackup(manifest.Dir{FS: hidingFS{t.FS, spared}, Path: t.Path}); err != nil {
			return err
		}
		if t.layout, err = t.Survey(); err != nil {
			return err
		}
	}
	t.mark, t.earlier = t.layout.Slots.Mark, map[int64]manifest.Segment{}
	for _, s := range t.segments() {
		if t.layout.Has(segment.Name(s.Base, segment.IndexExt)) {
			t.earlier[s.Base] = s
		}
	}
	return nil
}

// isAtRest reports whether the directory is as a finished backup leaves it.
func (t *target) isAtRest() bool {
	l, mark := t.layout, t.layout.Slots.Mark
	return l.Slots.Settled && mark.AtRest && mark.Intent == manifest.None && len(l.Leftovers) == 0 && len(l.Tails) == 1
}

// segments returns those of the earlier backup, oldest first.
func (t *target) segments() []manifest.Segment {
	if !t.layout.Marked {
		return nil
	}
	return t.layout.Segments()
}

// claim makes a new directory an unfinished backup, which does not open.
func (t *target) claim() error {
	t.record.Family = cmp.Or(t.origin.restoredFrom.Family, journal.NewID())
	if err := t.like(t.origin.model).Write(manifest.BackupName, nil, manifest.MarkName); err != nil {
		return err
	}
	if err := t.Sync(); err != nil {
		return err
	}
	return syncParents(t.FS, t.Path)
}

// settleBackup brings the files of a locked directory into line with the mark.
func settleBackup(dir manifest.Dir) error {
	layout, err := dir.Survey()
	switch {
	case err != nil:
		return err
	case layout.IsUnfinishedBackup():
		for _, name := range append(layout.Leftovers, manifest.ListName) {
			err = cmp.Or(err, dir.Remove(name))
		}
		return err
	}
	opts, optsErr := Options{FS: dir.FS, MaxBatchBytes: maxBatchBytes}.withDefaults()
	settings, settingsErr := Settings{}.withDefaults()
	if err := cmp.Or(optsErr, settingsErr); err != nil {
		return err
	}
	l := &Log{opts: opts}
	l.assemble(dir.Path)
	return errors.Join(l.openLocked(settings), l.release())
}

// close carries out a backup that is committed, and takes back one that is not.
func (t *target) close() (err error) {
	if t.changed {
		err = settleBackup(t.Dir)
	}
	return errors.Join(err, t.lock.Close())
}

// intactBelow returns the offset below which no cut has changed the log since the earlier backup.
func (t *target) intactBelow(s *snapshot) int64 {
	if lowest, cut := s.mark.CutSince(t.mark); cut {
		return lowest
	}
	return noOffset
}

// isUntouched reports whether the marks show that neither a cut nor a compaction has reached a segment of the
// earlier backup. The log's segment then begins with the same bytes, if it is still there.
func (t *target) isUntouched(s *snapshot, old manifest.Segment) bool {
	return s.marked && old.Next <= t.intactBelow(s) && old.Base >= max(s.mark.Cleaned, t.mark.Cleaned)
}

// has reports whether a segment is known to be in the target, without reading it.
func (t *target) has(s *snapshot, o original) bool {
	if _, found := t.staged[o.Base]; found {
		return true
	}
	// Compaction changes a segment's summary, but records that follow a cut can have the very same.
	old, found := t.earlier[o.Base]
	same := found && old.Holds(o.Summary) && old.Next <= t.intactBelow(s)
	if same {
		t.keep(old)
	}
	return same
}

func (t *target) keep(old manifest.Segment) { t.staged[old.Base] = stagedSegment{old, true} }

// A stagedFile is a segment that is being written.
type stagedFile struct {
	pacedFile
	name    string
	indexer *segment.Indexer // of the batches that have been checked
}

// begin opens the file for a segment. With extend, that is the earlier backup's tail if its indexes are sound.
func (t *target) begin(p *pin, extend bool) (out *stagedFile, err error) {
	t.changed = true
	if extend {
		if x := t.resumeTail(); x != nil {
			return t.extendTail(x)
		}
	}
	out = &stagedFile{name: manifest.StagedName(p.Base, segment.LogExt), indexer: segment.NewIndexer(p.Base, nil)}
	out.file, err = t.like(p.info).Create(out.name, manifest.MarkName)
	return out, err
}

// resumeTail returns nil if the tail's indexes cannot be read or are wrong.
func (t *target) resumeTail() *segment.Indexer {
	tail := t.mark.Tail
	read := func(ext string) []byte {
		data, _ := t.Read(segment.Name(tail.Base, ext), tail.Size) // the sums tell
		return data
	}
	files := segment.Files{Index: read(segment.IndexExt), TimeIndex: read(segment.TimeIndexExt), TxnIndex: read(segment.TxnIndexExt)}
	if !tail.Vouches(files) {
		return nil
	}
	tail.OpenSince = -1 // the transaction index is copied, so open transactions do not matter
	x, _ := segment.Resume(tail.Summary, segment.Indexes{Offsets: index.View(tail.Base, files.Index), Times: timeindex.View(tail.Base, files.TimeIndex)})
	return x
}

func (t *target) extendTail(x *segment.Indexer) (out *stagedFile, err error) {
	cutBack := t.mark
	cutBack.Intent, cutBack.Target, cutBack.AtRest = manifest.Cut, cutBack.Tail.Next, false
	if err := t.commitMark(cutBack); err != nil {
		return nil, err
	}
	t.extended = true
	out = &stagedFile{name: manifest.LogName(cutBack.Tail.Base), indexer: x}
	out.written, out.synced = cutBack.Tail.Size, cutBack.Tail.Size
	out.file, err = t.FS.Edit(t.File(out.name))
	return out, err
}

// finish stages the indexes of a segment whose batches are durable.
func (t *target) finish(out *stagedFile, p *pin) error {
	files := out.indexer.Files()
	files.TxnIndex = p.aborts
	write := func(ext string, data []byte) error {
		return t.Write(manifest.StagedName(p.Base, ext), data, out.name)
	}
	if err := errors.Join(write(segment.IndexExt, files.Index), write(segment.TimeIndexExt, files.TimeIndex)); err != nil {
		return err
	}
	if len(files.TxnIndex) > 0 {
		if err := write(segment.TxnIndexExt, files.TxnIndex); err != nil {
			return err
		}
	}
	t.staged[p.Base] = stagedSegment{Segment: manifest.DescribeFiles(p.Summary, 0, files)}
	return nil
}

// segmentExts end the names of the files that a backup has for each segment.
var segmentExts = [...]string{segment.LogExt, segment.IndexExt, segment.TimeIndexExt, segment.TxnIndexExt}

// discard removes what has been written for a segment.
func (t *target) discard(base int64) error {
	delete(t.staged, base)
	for _, ext := range segmentExts {
		if err := t.Remove(manifest.StagedName(base, ext)); err != nil {
			return err
		}
	}
	if !t.extended || base != t.mark.Tail.Base {
		return nil
	}
	dir := directory{Dir: t.Dir}
	return dir.cutFile(base, t.mark.Tail.Size, nil)
}

// unstage gives up the segments that the next round cannot use.
func (t *target) unstage(outdated func(segment.Summary) bool) error {
	for base, s := range t.staged {
		switch {
		case !outdated(s.Summary):
		case s.kept:
			delete(t.staged, base)
		default:
			if err := t.discard(base); err != nil {
				return err
			}
		}
	}
	return nil
}

// commit makes the directory the snapshot, all of which is staged. [target.close] does the rest.
func (t *target) commit(s *snapshot) error {
	mark, err := t.prepare(s)
	if err != nil || !t.changed {
		return err
	}
	var rewritten []int64
	for _, o := range s.segments {
		if !t.staged[o.Base].kept {
			rewritten = append(rewritten, o.Base)
		}
	}
	if err := removeStaleIndexes(t.layout, rewritten); err != nil {
		return err
	}
	return t.commitMark(mark)
}

// removeStaleIndexes comes before the commit that replaces some segments, since Kafka would trust the old
// indexes beside the new files. It also makes the staged names durable.
func removeStaleIndexes(layout *manifest.Layout, bases []int64) error {
	var stale []string
	for _, base := range bases {
		stale = append(stale, slices.DeleteFunc(manifest.IndexNames(base), func(name string) bool { return !layout.Has(name) })...)
	}
	if err := layout.Dir.RemoveAll(stale); err != nil {
		return err
	}
	return layout.Dir.Sync()
}

// prepare writes the side files for a snapshot that is staged, and returns the mark that would commit
// it. If the directory is that snapshot already, [target.changed] stays false.
func (t *target) prepare(s *snapshot) (manifest.Mark, error) {
	var entries, unlisted []manifest.Segment
	for i, o := range s.segments {
		entry := t.staged[o.Base].Segment
		entry.Summary, entry.Until = o.Summary, o.Until
		entries = append(entries, entry)
		if i < len(s.segments)-1 && (entry != t.earlier[o.Base] || o.Base == t.mark.Tail.Base) {
			unlisted = append(unlisted, entry)
		}
	}
	mark := manifest.Mark{
		Start: s.mark.Start, First: entries[0].Base, Listed: t.mark.Listed + int64(len(unlisted)), Tail: entries[len(entries)-1], AtRest: true,
		Cleaned: min(s.mark.Cleaned, s.end()), Cuts: s.mark.Cuts, LastCut: s.mark.LastCut, LogID: t.mark.LogID,
	}
	sameOrigin := t.record.LogID == t.origin.logID && t.record.Path == t.origin.path
	if !t.changed && mark == t.mark && sameOrigin {
		return mark, nil
	}

	t.changed, mark.Intent = true, manifest.Install
	if err := t.noteEnd(manifest.LogEnd{Offset: s.end(), Cuts: mark.Cuts}); err != nil {
		return mark, err
	}
	return mark, t.enlist(unlisted)
}

// noteEnd has the backup file allow both the earlier end and the new one.
func (t *target) noteEnd(end manifest.LogEnd) error {
	record := manifest.Backup{Family: t.record.Family, LogID: t.origin.logID, Path: t.origin.path, Earlier: manifest.NoEnd, Latest: end}
	if t.layout.Marked {
		record.Earlier = manifest.LogEnd{Offset: t.mark.Tail.Next, Cuts: t.mark.Cuts}
	}
	return t.Replace(manifest.BackupName, record.Encode())
}

// enlist appends to the segment list. The entries count once the new mark is committed.
func (t *target) enlist(entries []manifest.Segment) error {
	list, listed := &t.layout.List, t.mark.Listed
	switch {
	case len(entries) == 0:
		return nil
	case listed == 0:
		return t.Replace(manifest.ListName, manifest.EncodeList(int64(len(entries)), entries), manifest.BackupName)
	case list.Bloated(listed, len(t.layout.Sealed)):
		if err := list.Rewrite(listed, t.layout.Sealed); err != nil {
			return err
		}
	}
	return list.Append(listed, entries...)
}

func (t *target) commitMark(mark manifest.Mark) error {
	if !t.layout.Marked {
		return t.Replace(manifest.MarkName, manifest.EncodeMark(mark), manifest.BackupName) // settleBackup syncs the name
	}
	slots, err := t.ReadMark()
	if err != nil {
		return err
	}
	file, err := t.EditMark(slots)
	if err != nil {
		return err
	}
	return errors.Join(file.Commit(mark), file.Close())
}

// like returns the directory, in which each new file now takes its mode and owner from model.
// That file is in the log, and may be gone by now.
func (t *target) like(model vfs.Info) manifest.Dir {
	return manifest.Dir{FS: modelledFS{t.FS, model}, Path: t.Path}
}

// A modelledFS shows [vfs.CreateLike] one model for every original.
type modelledFS struct {
	vfs.FS
	model vfs.Info
}

func (m modelledFS) Stat(string) (vfs.Info, error) { return m.model, nil }

func (m modelledFS) CreateMode(path string, mode fs.FileMode) (vfs.File, error) {
	return manifest.CreateMode(m.FS, path, mode)
}
