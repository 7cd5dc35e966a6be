package journal

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/vfs"
)

// Config describes a Set's journal.
type Config struct {
	Dir manifest.Dir
	// RingFS writes the ring. It goes round the gates of Dir's file system, so that the
	// journal's sync never waits in line with those of the logs.
	RingFS vfs.FS
	// Bytes is the size of the ring, from MinBytes to MaxBytes.
	Bytes int64
	// Eager has every small append wait for the journal, and do the keeper's work if need be.
	Eager     bool
	Logger    *slog.Logger
	BeforeRun func() error             // may be nil
	OnSync    func(took time.Duration) // of the ring; may be nil
}

// A Journal is the writer of a Set's journal. The caller has locked the directory.
//
// It has three parts. A [Member] is one open log's use of it. The run gathers entries into frames,
// and writes them. The keeper does the rest in the background: it begins and ends runs, makes logs
// depend on the journal, and takes checkpoints.
type Journal struct {
	config Config
	crowd  crowd
	keeper keeper

	mu      sync.Mutex // guards the rest, and the accounts, members and run
	books   Books      // its head is as last committed
	members map[string]*Member
	run     *run // nil if none has begun since the last one ended, or since Open
	changed bool // an account may differ from its row in the table
	// awaited names the logs for which the table on disk may keep entries, even if their directories are missing.
	awaited map[string]bool
	stats   Stats
}

// Stats is what a journal has done since Open.
type Stats struct {
	Syncs, Bytes, Entries, Checkpoints int64
	Dependent                          int // logs, open or not
}

// Open reads the journal in a directory. It makes no file until logs compete for the disk.
func Open(config Config) (*Journal, error) {
	// The table and the removals that are about to be acted on may have names that are only in the page cache.
	if err := config.Dir.Sync(); err != nil {
		return nil, err
	}
	books, err := Read(config.Dir)
	if err != nil {
		return nil, err
	}
	if books.tableDamage != nil || books.ringDamaged {
		config.Logger.Error("the journal is damaged, and the logs that may have lost records in it will not open", "file", config.Dir.File(TableName))
	}
	j := &Journal{config: config, books: *books, members: map[string]*Member{}, awaited: map[string]bool{}}
	j.keeper.journal = j
	if j.books.head.Set == 0 {
		j.books.head = head{Set: NewID(), FileBytes: j.fileBytes()}
	}
	if err := j.tidy(); err != nil {
		return nil, err
	}
	if len(j.awaited) > 0 {
		config.Logger.Info("some logs were not closed, and take their newest records from the journal as they open", "logs", len(j.awaited))
	}
	return j, nil
}

func (j *Journal) fileBytes() int64 { return j.config.Bytes / ringFiles &^ (blockBytes - 1) }

// tidy forgets the logs that are gone and need nothing, and removes the files that no row names.
func (j *Journal) tidy() error {
	dir := j.config.Dir
	names, err := dir.FS.List(dir.Path)
	if err != nil {
		return err
	}
	saved := map[string]bool{}
	maps.DeleteFunc(j.books.accounts, func(name string, a *account) bool {
		_, present := slices.BinarySearch(names, name)
		gone := !present && !a.awaitsLog()
		saved[savedName(a.Token)] = a.Saved && !gone
		if a.awaitsLog() {
			j.awaited[name] = true
		}
		return gone
	})
	for _, name := range names {
		// Without a table nobody can tell which files are needed, and somebody may yet restore it.
		if OwnsName(name) && strings.HasSuffix(name, savedExt) && !saved[name] && len(saved) > 0 {
			err = errors.Join(err, dir.Remove(name))
		}
	}
	return errors.Join(err, dir.Remove(TableName+manifest.TempExt))
}

// NewID returns a random number other than zero.
func NewID() uint64 {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	return binary.BigEndian.Uint64(random[:]) | 1
}

// Owed is [Books.Owed] for a log that is about to be opened.
func (j *Journal) Owed(layout *manifest.Layout) (Owed, error) {
	look := func() (claim, error) {
		j.mu.Lock()
		defer j.mu.Unlock()
		return j.books.claimOf(layout)
	}
	c, err := look()
	if err != nil {
		return Owed{}, err
	}
	owed, err := c.collect(layout)
	// The keeper may have saved the entries meanwhile, and given their space to others.
	if now, _ := look(); now.Saved && !c.Saved {
		return now.collect(layout)
	}
	return owed, err
}

// Awaits reports whether the journal may hold records for a log of this name, and has not been told of its removal.
func (j *Journal) Awaits(name string) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	a := j.books.accounts[name]
	return a != nil && a.awaitsLog()
}

// Doom must come before a closed log's directory is removed. A directory that is only missing may be
// put back, so after a crash the journal would otherwise keep the log's records for ever.
// On a full disk it notes nothing, so call it again once the directory is gone.
func (j *Journal) Doom(name string) error {
	k := &j.keeper
	awaited := func() bool { return j.awaited[name] }
	k.locked(func() {
		if a := j.books.accounts[name]; a != nil {
			a.Doomed = true
		}
	})
	if !k.is(awaited) {
		return nil
	}
	k.round.Lock()
	defer k.round.Unlock()
	if !k.is(awaited) {
		return nil // logs that are removed together share a commit
	}
	if err := k.commit(func(*head) {}); !vfs.IsFull(err) {
		return err
	}
	return nil // removing a log is how a full disk gets room
}

// Forget drops the account of a log whose directory is durably gone.
func (j *Journal) Forget(name string) { j.replaceAccount(name, nil) }

// replaceAccount gives a name the account of a member, or none if m is nil.
func (j *Journal) replaceAccount(name string, m *Member) {
	j.mu.Lock()
	var old standing
	if a := j.books.accounts[name]; a != nil {
		old = a.standing
	}
	delete(j.books.accounts, name)
	if m != nil {
		j.books.accounts[name], j.members[name] = m.account, m
	}
	j.changed = j.changed || m == nil || old != m.account.standing
	j.mu.Unlock()
	if old.Saved {
		_ = j.config.Dir.Remove(savedName(old.Token)) // the next Open removes it otherwise
	}
}

// Unrecovered returns the names of the logs that are not open and may depend on the journal.
func (j *Journal) Unrecovered() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	var names []string
	for name, a := range j.books.accounts {
		if a.Token != 0 && j.members[name] == nil {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Stats takes time in proportion to the logs.
func (j *Journal) Stats() Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	stats := j.stats
	for _, a := range j.books.accounts {
		if a.Token != 0 {
			stats.Dependent++
		}
	}
	return stats
}

// Close saves the entries that some log still needs, and removes the ring. Every member has left.
// After an error the ring stays, so nothing is lost.
func (j *Journal) Close() error { return j.keeper.close() }
