package repair

import (
	"errors"
	"io/fs"
	"strings"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// input is a segment as it was found, with what else is known of it.
type input struct {
	base     int64
	name     string
	missing  bool
	fileSize int64        // on disk
	size     int64        // of the bytes to read: the part of the file that counts, plus kept
	kept     record.Batch // the batch that an unfinished cut has yet to write
	owed     journal.Owed // has the bytes that the Set's journal holds; size counts them

	durable   int64 // the log's Set has seen this many bytes durable
	soundSize int64 // where its last sound batch ends, once it has been examined

	stored *manifest.Segment // what the list or the mark says it holds, if either does
	tail   bool              // stored is the mark's Tail
	merged bool              // the next listed segment is gone with its indexes, so Kafka may have merged the two
	later  *input            // the next segment that has a file
}

// asStored reports whether the file's size fits its stored summary.
func (in *input) asStored() bool {
	return in.stored != nil && !in.merged && (in.size == in.stored.Size || in.tail && in.size > in.stored.Size)
}

// content is an input's open file, as the journal's replay or an unfinished cut will leave it.
type content struct {
	vfs.File
	in *input
}

func (in *input) open(dir manifest.Dir) (content, error) {
	file, err := dir.FS.Open(dir.File(in.name))
	if errors.Is(err, fs.ErrNotExist) && in.owed.HasBytes() {
		file, err = vfs.NewMemory().Create(in.name) // an empty file, to lay the journal's copies over
	}
	return content{manifest.AfterCut(in.owed.Overlay(file), in.size-int64(len(in.kept)), in.kept), in}, err
}

// mayBeUnsynced reports whether some of the first size bytes may be only in the page cache or the
// journal. A new mark must not vouch for those in the file as it is.
func (in *input) mayBeUnsynced(size int64, mark manifest.Mark) bool {
	return in.owed.HasBytes() || in.tail && !mark.AtRest && size > in.stored.Size
}

// read returns length bytes, or as many as there are.
func (c content) read(position, length int64) ([]byte, error) {
	data := make([]byte, max(0, min(length, c.in.size-position)))
	_, err := c.ReadAt(data, position)
	return data, err
}

// source has no base offset, since judging offsets is the [placer]'s job.
func (c content) source(limit int) segment.Source {
	return segment.Source{File: c, Path: c.in.name, Size: c.in.size, Limit: limit}
}

// indexFiles reads a segment's indexes as they are. A nil slice is an absent file.
func indexFiles(dir manifest.Dir, base int64) (files segment.Files, err error) {
	const limit = segment.MaxSpan / 4 // an entry is a fraction of any batch
	var found [3][]byte
	for i, name := range manifest.IndexNames(base) {
		if found[i], err = dir.Read(name, limit); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return files, err
		}
	}
	return segment.Files{Index: found[0], TimeIndex: found[1], TxnIndex: found[2]}, nil
}

func logSizes(dir manifest.Dir, names []string) (map[string]int64, error) {
	sizes := map[string]int64{}
	for _, name := range names {
		if _, ext, _ := segment.ParseName(name); ext == segment.LogExt || ext == manifest.CleanedExt {
			info, err := dir.FS.Stat(dir.File(name))
			if err != nil {
				return nil, err
			}
			sizes[name] = info.Size
		}
	}
	return sizes, nil
}

// damage returns what a corruption error says is wrong, or "" for other errors.
func damage(err error) string {
	if corrupt, ok := errors.AsType[*segment.CorruptError](err); ok {
		return strings.TrimPrefix(corrupt.Err.Error(), record.ErrCorrupt.Error()+": ")
	}
	return ""
}
