package manifest

import (
	"fmt"

	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// BackupName is the file that makes a directory a backup. It is made first, empty, and gets its contents
// before the first mark. A log that is restored from the backup keeps it.
const BackupName = "kauri.backup"

const (
	backupMagic     = "kauribkp"
	backupFixedSize = 6 * 8
	maxBackupSize   = 1 << 20
)

// A Backup says whose copy a directory is, and where the copy should end.
type Backup struct {
	// Family is random. A backup of a restored log, or of another backup, inherits it.
	Family uint64
	LogID  uint64 // the [Mark.LogID] of the log that was copied, or 0 if it had none
	Path   string // where that log was, without links

	// The file is replaced before the mark is committed, so a crash can leave the log at either.
	Earlier, Latest LogEnd
}

// A LogEnd changes with every append, and with every truncation of the log's end.
// Opening a log, retention and compaction leave it as it is.
type LogEnd struct {
	Offset int64 // the log end offset
	Cuts   int64 // as in the [Mark]
}

// NoEnd is the end of a backup that has never been finished.
var NoEnd = LogEnd{Offset: -1}

// EndsAt reports whether the backup was left at end.
func (b Backup) EndsAt(end LogEnd) bool { return end == b.Earlier || end == b.Latest }

// Encode returns the contents of the backup file.
func (b Backup) Encode() []byte {
	body := appendInts(nil, int64(b.Family), int64(b.LogID), b.Earlier.Offset, b.Earlier.Cuts, b.Latest.Offset, b.Latest.Cuts)
	return Seal(backupMagic, append(body, b.Path...))
}

// ReadBackup reads the backup file. If there is none the error matches fs.ErrNotExist.
func (d Dir) ReadBackup() (b Backup, _ error) {
	data, err := d.Read(BackupName, maxBackupSize)
	if err != nil {
		return b, err
	}
	body, err := d.Unseal(BackupName, backupMagic, data)
	if err != nil {
		return b, err
	}
	if len(body) < backupFixedSize {
		return b, d.blockError(BackupName, errCutShort)
	}
	var family, logID int64
	path := readInts(body, &family, &logID, &b.Earlier.Offset, &b.Earlier.Cuts, &b.Latest.Offset, &b.Latest.Cuts)
	b.Family, b.LogID, b.Path = uint64(family), uint64(logID), string(path)
	return b, nil
}

// IsUnfinishedBackup reports whether the directory's first backup has begun, and has committed nothing.
func (l *Layout) IsUnfinishedBackup() bool {
	return !l.Has(MarkName) && len(l.Tails) == 0 && l.Has(BackupName)
}

// BadCopy is the cause of damage that no repair helps with, since the directory is a copy that has gone wrong.
type BadCopy struct{ problem, wayOut string }

func (b BadCopy) Error() string { return b.problem }

// WayOut stands in a [segment.CorruptError]'s message, in place of the advice to repair.
func (b BadCopy) WayOut() string { return b.wayOut }

// noteRestoreOverLog finds a backup that was copied into the directory of its log. That has shortened the backup's last
// segment and left the later ones, which would pass for Kafka's, and the lost records for a gap that compaction left.
func (l *Layout) noteRestoreOverLog() {
	tail := l.Slots.Mark.Tail
	if !l.Has(BackupName) || !l.Slots.Mark.AtRest || len(l.Tails) < 2 || l.Tails[1] <= tail.Next {
		return
	}
	last, lastErr := l.Dir.FS.Stat(l.Dir.File(LogName(tail.Base)))
	later, laterErr := l.Dir.FS.Stat(l.Dir.File(LogName(l.Tails[1])))
	// An interrupted roll leaves an empty segment.
	if lastErr == nil && laterErr == nil && last.Size == tail.Size && later.Size > 0 {
		l.Damage = append(l.Damage, l.Dir.corrupt(LogName(l.Tails[1]), 0, tail.Next, BadCopy{
			fmt.Sprintf("a backup has been copied over a log that had later segments, and offsets %d to %d are missing between them", tail.Next, l.Tails[1]-1),
			"restore the backup into an empty directory, or remove " + BackupName + " to keep the later records and the gap",
		}))
	}
}

// StagedName returns the name under which one of a segment's files waits for an [Install].
// Until the mark has that intent, such a file is a leftover.
func StagedName(base int64, ext string) string {
	if ext == segment.LogExt {
		return segment.Name(base, CleanedExt)
	}
	return segment.Name(base, ext+TempExt)
}

// StagedMarkName holds the mark of a backup that is staged in full, and waits for its commit.
const StagedMarkName = MarkName + TempExt

// Staged returns the directory as it will be once its staged mark is committed. It is only for reading.
func (d Dir) Staged() Dir { return Dir{stagedFS{d.FS, d.File(MarkName)}, d.Path} }

type stagedFS struct {
	vfs.FS
	mark string
}

func (s stagedFS) Open(path string) (vfs.File, error) {
	if path == s.mark {
		path += TempExt
	}
	return s.FS.Open(path)
}

// InstallStaged gives the staged files of a committed [Install] their names. The indexes that
// they replace were removed before the commit. As in [Dir.WriteIndexes], .index comes last.
func (l *Layout) InstallStaged() error {
	segments := l.Segments()
	for _, exts := range [][]string{{segment.LogExt, segment.TimeIndexExt, segment.TxnIndexExt}, {segment.IndexExt}} {
		// The first sync is for a new mark, whose name may not be durable yet.
		if err := l.Dir.Sync(); err != nil {
			return err
		}
		for _, s := range segments {
			for _, ext := range exts {
				staged := StagedName(s.Base, ext)
				if !l.Has(staged) {
					continue
				}
				if err := l.Dir.FS.Rename(l.Dir.File(staged), l.Dir.Segment(s.Base, ext)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
