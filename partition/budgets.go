package partition

import (
	"cmp"
	"sync"

	"github.com/kauri/kauri/internal/store/bubble"
	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/vfs"
)

const (
	// An open segment has at most four mappings, and Linux allows a process 65,530.
	defaultOpenSegments = 4096
	// This is room for three key maps of the default size.
	defaultCompactionBytes = 128 << 20
)

// budgets are the bounds that several logs share: those of a Set, or those of all
// the logs that were opened alone.
type budgets struct {
	segments   openSegments
	compaction compactionBudget
}

// newBudgets bounds the segments that stay open, and the memory of the compactions
// that run at once. Zero means the default. Each open segment holds one file, and the
// default leaves it to the file system to keep those within ulimit -n.
func newBudgets(maxOpenSegments int, compactionBytes int64) *budgets {
	return &budgets{
		segments:   openSegments{limit: cmp.Or(maxOpenSegments, defaultOpenSegments)},
		compaction: compactionBudget{limit: cmp.Or(compactionBytes, defaultCompactionBytes)},
	}
}

var processBudgets = sync.OnceValue(func() *budgets {
	return newBudgets(min(defaultOpenSegments, fdpool.ProcessLimit()/4), 0)
})

// budgetsFor returns the budgets that a log draws on.
//
// Logs that share budgets close each other's files, and wait for and wake each other.
// That must not cross the edge of a synctest bubble, and a simulated disk that hangs must
// not hold up the rest of the process. So such a log has budgets of its own.
func budgetsFor(opts *Options) *budgets {
	const ownOpenSegments = 64
	switch {
	case opts.budgets != nil:
		return opts.budgets
	case !vfs.IsOS(opts.FS) || bubble.Inside():
		return newBudgets(ownOpenSegments, 0)
	}
	return processBudgets()
}
