package manifest

import (
	"bytes"
	"errors"
	"io/fs"
	"math"
	"os"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

// A truncation inside a batch replaces that batch by a shorter one, in place. A crash could
// tear that write, so the shorter batch is first saved in the cut file. While the mark's
// intent is Cut, the log is the mark's Tail followed by that batch, whatever the segment's
// file holds by then.

const cutMagic = "kauricut"

// WriteCut saves kept, the surviving records of the batch that a cut splits in the segment
// at base. It returns the value for [Mark.KeptSum]. Sync the directory next.
func (d Dir) WriteCut(base int64, kept record.Batch) (uint64, error) {
	return keptSum(kept), d.Replace(CutName, Seal(cutMagic, kept), LogName(base))
}

// keptSum is never zero, which in the mark means that no batch is split.
func keptSum(kept []byte) uint64 { return xxhash.Sum64(kept) | 1 }

// ReadCut returns the batch that belongs after the mark's Tail, if any does.
func (d Dir) ReadCut(mark Mark) (record.Batch, error) {
	if mark.Intent != Cut || mark.KeptSum == 0 {
		return nil, nil
	}
	data, err := d.Read(CutName, math.MaxInt32)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, d.corrupt(CutName, 0, mark.Tail.Next, errors.New("the records that a truncation kept are missing"))
	}
	if err != nil {
		return nil, err
	}
	kept, err := openBlock(formatVersion, data, cutMagic)
	if err == nil && keptSum(kept) != mark.KeptSum {
		err = errors.New("the file belongs to another truncation")
	}
	if err == nil {
		err = record.Batch(kept).CheckCRC()
	}
	if err != nil {
		return nil, d.blockError(CutName, err)
	}
	return kept, nil
}

// AfterCut returns a segment's file as an unfinished cut will leave it: its first size
// bytes, and then the kept batch. It changes what ReadAt returns, and not the file.
func AfterCut(file vfs.File, size int64, kept record.Batch) vfs.File {
	return cutView{file, size, kept}
}

type cutView struct {
	vfs.File
	size int64
	kept []byte
}

// OSFile returns nil, since sendfile would bypass ReadAt.
func (cutView) OSFile() *os.File { return nil }

func (v cutView) ReadAt(p []byte, position int64) (n int, err error) {
	if inFile := int(min(int64(len(p)), v.size-position)); inFile > 0 {
		n, err = v.File.ReadAt(p[:inFile], position)
	}
	if err != nil || n == len(p) {
		return n, err
	}
	more, err := bytes.NewReader(v.kept).ReadAt(p[n:], position+int64(n)-v.size)
	return n + more, err
}
