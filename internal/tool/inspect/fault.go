package inspect

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A Fault is one piece of damage. As an error it matches [record.ErrCorrupt].
type Fault struct {
	File     string `json:"file"`
	Position int64  `json:"position"`
	Offset   int64  `json:"offset"` // the first offset that the damage may affect, or -1
	Cause    string `json:"cause"`
	// Resumes is the offset of the file's next sound batch, or 0 if none is known.
	Resumes int64 `json:"resumes_at,omitempty"`
	// InIndex means that the file is an index, which can be rebuilt from its segment.
	InIndex bool `json:"in_index,omitempty"`
}

func (f Fault) Error() string {
	text := fmt.Sprintf("%s: byte %d", f.File, f.Position)
	if f.Offset >= 0 {
		text += fmt.Sprintf(", offset %d", f.Offset)
	}
	text += ": " + f.Cause
	if f.Resumes > 0 {
		text += fmt.Sprintf("; sound again from offset %d", f.Resumes)
	}
	return text
}

// Is reports whether target is [record.ErrCorrupt].
func (Fault) Is(target error) bool { return target == record.ErrCorrupt }

func asFault(err error) (Fault, bool) {
	if corrupt, ok := errors.AsType[*segment.CorruptError](err); ok {
		return Fault{File: corrupt.File, Position: corrupt.Position, Offset: corrupt.Offset, Cause: causeOf(corrupt.Err)}, true
	}
	return errors.AsType[Fault](err)
}

func causeOf(err error) string {
	return strings.TrimPrefix(err.Error(), record.ErrCorrupt.Error()+": ")
}

// errMoved reports a segment that was removed or replaced after it was listed.
var errMoved = errors.New("the segment was removed or replaced while it was being read")
