package manifest

import (
	"errors"
	"io/fs"
	"math"

	"github.com/cespare/xxhash/v2"

	"github.com/kauri/kauri/record"
)

const cutMagic = "kauricut"

// WriteCut saves the records that a cut keeps of the batch it splits in the segment
// at base, and returns the sum by which the mark names them. Sync the directory next.
func (d Dir) WriteCut(base int64, kept record.Batch) (uint64, error) {
	if err := d.Replace(CutName, appendSum(append(appendHead(nil, cutMagic), kept...), 0), LogName(base)); err != nil {
		return 0, err
	}
	return keptSum(kept), nil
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
	kept, err := openBlock(data, cutMagic)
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
