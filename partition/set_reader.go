package partition

import "github.com/kauri/kauri/internal/store/journal"

// A SetReader opens many logs of a [Set] for reading, also beside the process that has the Set open.
// They share the reading of its journal, which each would otherwise do for itself, at a cost that grows
// with the Set. The zero value is ready, is safe for concurrent use, and serves one [Options.FS].
type SetReader struct{ journals journal.Finder }

// Open is [Open] with [Options.ReadOnly].
func (r *SetReader) Open(dir string, opts Options) (*Log, error) {
	opts.ReadOnly, opts.journals = true, &r.journals
	return Open(dir, opts)
}
