package inspect

import (
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// strands reports whether a bad batch above the mark has sound ones behind it, which
// partition.Open would set aside. next is the offset at which the log then ends.
func (b *batches) strands(position, next int64) (bool, error) {
	size := b.end - position
	rest := segment.Source{File: io.NewSectionReader(b.source.File, position, size), Path: b.path, Base: next, Size: size}
	follows, err := segment.NewIndexer(next, nil).SoundBatchFollows(rest)
	if !follows || err != nil {
		return false, plain(err)
	}
	// A live writer fills the file in order. If the sound batch is its work, then
	// the one that seemed bad is whole by now.
	again := segment.NewReader(rest)
	defer again.Release()
	batch, err := again.Next()
	if errors.Is(err, record.ErrCorrupt) {
		return true, nil
	}
	return err == nil && batch.BaseOffset() != next, plain(err)
}

// asideOffset returns the offset at which the bytes of a set-aside file stood.
func asideOffset(name string) (offset int64, ok bool) {
	if !manifest.IsAside(name) {
		return 0, false
	}
	offset, err := strconv.ParseInt(strings.Split(name, ".")[1], 10, 64)
	return offset, err == nil && offset >= 0
}
