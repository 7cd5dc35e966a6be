package partition

import (
	"cmp"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// Options configure a log. The zero Options are safe, and delete nothing.
// None is stored, so each Open may choose anew. Those in [Settings] can also
// change while the log is open.
type Options struct {
	// SegmentBytes is the size at which a new segment starts (segment.bytes).
	// The default is 1 GiB, or an eighth of Retention.MaxBytes if that is less.
	SegmentBytes int64
	// SegmentAge starts a new segment for a record this much newer than the
	// segment's first (segment.ms). The default is seven days, or
	// Retention.MaxAge if that is less.
	SegmentAge time.Duration
	// NoSync acknowledges records once they are written. They then survive a
	// killed process, but not power loss until Sync.
	NoSync bool
	// ReadOnly changes no byte, takes no lock, and works beside a live writer.
	ReadOnly bool
	// Retention says what Clean may drop. It is also applied in the background.
	Retention retention.Policy
	// CleanInterval is how often the background applies Retention, besides at
	// each new segment. The default is a tenth of the policy's shortest time, and at most
	// a minute. The least is 10 ms.
	CleanInterval time.Duration
	// ExpiryGrace is how long after a segment was written the background leaves
	// it, however old its timestamps are (log.retention.check.interval.ms). The
	// default is CleanInterval. MaxBytes and Clean do not wait for it.
	ExpiryGrace time.Duration
	// CleanBelow, if set, is asked before each cleaning that could drop records for an
	// offset at and above which nothing is dropped, such as a replica's high watermark.
	// It must not call Clean, Close, a truncation or a change of settings.
	CleanBelow func() int64
	// KeepTombstonesFrom, if set, is asked for an offset from which tombstones and
	// markers stay whatever their age, such as the log end offset of the replica
	// that lags most. It is under the same rule as CleanBelow.
	KeepTombstonesFrom func() int64
	// KeepHeader, if set, is asked about each batch of a producer that compaction
	// leaves without records. True keeps its header, so that the producer epoch
	// and sequence number outlive the data. It is under the same rule as CleanBelow.
	KeepHeader func(producer record.Producer, lastOffset int64) bool

	// Codec compresses the batches that the log builds. The default is none.
	Codec record.Codec
	// MaxBatchBytes bounds one call's records, before compression. The default
	// is 64 MiB and the most is 1 GiB. Reads accept this or 64 MiB, whichever
	// is more.
	MaxBatchBytes int
	// NoRecordCheck has EnqueueBatch and EnqueueCopy check only a batch's size.
	// It is for a caller that has already checked the CRC and the records.
	NoRecordCheck bool

	// Logger hears of recovery, rebuilt indexes and cleaning. If it is nil or takes
	// no errors, the one that Open has set records aside goes to [slog.Default].
	Logger *slog.Logger
	// OnAppend, if set, is told the new end each time appended records become
	// readable, before their writers hear. It holds up the next write, and may
	// call only StartOffset and EndOffset.
	OnAppend func(end int64)
	// OnExpire, if set, is called once retention has raised the start offset. It
	// holds up cleaning, and may call only StartOffset and EndOffset.
	OnExpire func()
	// OnError, if set, is called with each error of background cleaning, and
	// with the failure that ends writing. It may call any method of the log.
	OnError func(error)
	// FileMode is the mode of the files that the log creates, less the umask, such as 0o600. The
	// directories that it creates get search bits to match. The default is 0o666, or in a Set
	// [SetOptions.FileMode]. Existing files keep their mode, and a new file is never more open
	// than those that it follows or replaces. See [vfs.WithMode].
	FileMode fs.FileMode
	// FS is the file system. The default is the operating system's.
	FS vfs.FS

	budgets        *budgets            // of its Set; for nil, see budgetsFor
	journals       *journal.Finder     // of its SetReader, or nil
	manualCleaning bool                // for tests that count file-system calls
	keyHash        func([]byte) uint64 // for tests that make keys collide
}

const maxBatchBytes = 1 << 30

// withDefaults checks and fills in the options that are not among the [Settings].
func (o Options) withDefaults() (Options, error) {
	switch {
	case o.ExpiryGrace < 0:
		return o, fmt.Errorf("partition: ExpiryGrace is %v; it cannot be negative", o.ExpiryGrace)
	case o.MaxBatchBytes < 0 || o.MaxBatchBytes > maxBatchBytes:
		return o, fmt.Errorf("partition: MaxBatchBytes is %d; it must be from 0 to %d", o.MaxBatchBytes, maxBatchBytes)
	case o.Codec < record.None || o.Codec > record.Zstd:
		return o, fmt.Errorf("partition: Codec is %d, which is no codec", o.Codec)
	}
	o.MaxBatchBytes = cmp.Or(o.MaxBatchBytes, record.DefaultLimit)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	var err error
	if o.FS, err = vfs.WithMode(cmp.Or(o.FS, vfs.OS()), o.FileMode); err != nil {
		return o, fmt.Errorf("partition: FileMode: %w", err)
	}
	return o, nil
}
