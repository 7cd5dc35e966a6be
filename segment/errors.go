package segment

import (
	"fmt"
	"path/filepath"

	"github.com/kauri/kauri/record"
)

// CorruptError reports damage. It matches [record.ErrCorrupt].
type CorruptError struct {
	File     string // the damaged or missing file
	Position int64  // the byte at which the damage starts
	Offset   int64  // the first offset it may affect, or -1 if that is unknown
	Err      error  // what is wrong there
}

// Error ends with the way out. That is logdump repair, unless Err gives another by a method WayOut() string.
func (e *CorruptError) Error() string {
	place := fmt.Sprintf("byte %d", e.Position)
	if e.Offset >= 0 {
		place += fmt.Sprintf(", offset %d", e.Offset)
	}
	if own, ok := e.Err.(interface{ WayOut() string }); ok {
		return fmt.Sprintf("%s: %s: %v; %s", e.File, place, e.Err, own.WayOut())
	}
	return fmt.Sprintf("%s: %s: %v; for a way out run: logdump repair %q", e.File, place, e.Err, filepath.Dir(e.File))
}

// Is reports whether target is [record.ErrCorrupt].
func (e *CorruptError) Is(target error) bool { return target == record.ErrCorrupt }

func (e *CorruptError) Unwrap() error { return e.Err }
