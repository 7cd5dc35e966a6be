package partition

import (
	"cmp"
	"fmt"
	"io/fs"
	"log/slog"
	"time"

	"github.com/kauri/kauri/internal/store/fdpool"
	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/vfs"
)

// SetOptions configure a [Set]. The zero SetOptions are safe. None is stored, so each OpenSet may choose anew.
type SetOptions struct {
	// JournalBytes is the disk space that the journal may take, an eighth at a time. A larger
	// journal syncs the segments less often, and has more to replay after a crash. The default
	// is 256 MiB and the least is 32 KiB.
	JournalBytes int64
	// MaxOpenFiles bounds the descriptors of all the logs. The default is half of the process's limit.
	MaxOpenFiles int
	// MaxOpenSegments bounds the segments that stay open, with their indexes, while nobody reads them.
	// Each has at most four mappings. The default is 4,096.
	MaxOpenSegments int
	// CompactionBytes bounds the key maps of all compactions together, and the others wait their turn.
	// A larger key map runs alone, and at most 8 run at once. The default is 128 MiB.
	CompactionBytes int64

	// EagerJournal sends every small append through the journal, even that of a lone log, and has
	// it wait for any checkpoint that it needs. That is slower. It lets a test on [vfs.Memory] cover
	// the journal with a few appends, and see the same calls each time.
	EagerJournal bool

	// Logger hears why the journal cannot be used. Nil discards that. Each log has its own.
	Logger *slog.Logger
	// BeforeJournal, if set, is called each time the journal is about to come into use, which its error
	// puts off. A program can note there that an older release of itself must not open the directory.
	BeforeJournal func() error
	// OnSync, if set, is told how long each sync of a file took. It must be quick, and safe for concurrent use.
	OnSync func(took time.Duration)
	// FileMode is [Options.FileMode] for the Set's directory and its own files, and the default of its
	// logs. The journal's records are for the owner alone whatever it says, since they may be any log's.
	FileMode fs.FileMode
	// FS is the file system. The default is the operating system's.
	FS vfs.FS
}

const defaultJournalBytes = 256 << 20

func (o SetOptions) withDefaults() (SetOptions, error) {
	o.JournalBytes = cmp.Or(o.JournalBytes, defaultJournalBytes)
	switch {
	case o.JournalBytes < journal.MinBytes || o.JournalBytes > journal.MaxBytes:
		return o, fmt.Errorf("partition: JournalBytes is %d; it must be 0, or from %d to %d", o.JournalBytes, journal.MinBytes, int64(journal.MaxBytes))
	case o.MaxOpenFiles < 0:
		return o, fmt.Errorf("partition: MaxOpenFiles is %d; it cannot be negative", o.MaxOpenFiles)
	case o.MaxOpenSegments < 0:
		return o, fmt.Errorf("partition: MaxOpenSegments is %d; it cannot be negative", o.MaxOpenSegments)
	case o.CompactionBytes < 0:
		return o, fmt.Errorf("partition: CompactionBytes is %d; it cannot be negative", o.CompactionBytes)
	}
	o.MaxOpenFiles = cmp.Or(o.MaxOpenFiles, fdpool.ProcessLimit()/2)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.FS = cmp.Or(o.FS, vfs.OS())
	return o, nil
}
