package journal

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// Books are the accounts of all the logs in a Set's directory, as its files had them at one time.
type Books struct {
	dir      manifest.Dir
	head     head
	accounts map[string]*account // by name

	tableDamage error // why the table could not be read, or nil
	ringDamaged bool
}

// Read reads the table and the ring in a Set's directory, which need have neither. It takes
// no lock and changes nothing, and works beside a live writer. Its error means that it could not
// look. Damage is left for [Books.Owed] to report, for the logs that it may have touched.
func Read(dir manifest.Dir) (*Books, error) {
	const maxTries = 10
	for range maxTries {
		b, err := readOnce(dir)
		if err != nil || !b.ringDamaged {
			return b, err
		}
		// A writer may have reused the space of frames that the table still needed when it was read.
		if now, err := readTable(dir); err != nil || now.head == b.head {
			return b, err
		}
	}
	return nil, fmt.Errorf("%s is being written faster than it can be read", dir.File(TableName))
}

func readOnce(dir manifest.Dir) (*Books, error) {
	b, err := readRows(dir)
	if err != nil || b.head.Salt == 0 {
		return b, err
	}
	if b.ringDamaged, err = scanRun(dir, b.head, b.accounts); err != nil {
		return nil, err // books with only some of the entries would make logs look short
	}
	return b, nil
}

// readRows returns books that have the table, and none of the ring's entries.
func readRows(dir manifest.Dir) (*Books, error) {
	b := &Books{dir: dir, accounts: map[string]*account{}}
	t, err := readTable(dir)
	if errors.Is(err, record.ErrCorrupt) {
		b.tableDamage = err
	} else if err != nil {
		return nil, err
	}
	b.head = t.head
	for _, r := range t.rows {
		b.accounts[r.name] = &account{row: r}
	}
	return b, nil
}

// Owed returns what the journal holds for the log with this layout. It returns a
// *segment.CorruptError if the log needs entries that the journal cannot give. The
// Owed beside that error has whatever is left of them, which a repair may keep.
func (b *Books) Owed(layout *manifest.Layout) (Owed, error) {
	c, err := b.claimOf(layout)
	if err != nil {
		return Owed{}, err
	}
	return c.collect(layout)
}

// A claim is a copy of the account that speaks of a log, with which its entries can be read without a lock.
type claim struct {
	account
	dir  manifest.Dir
	head head
}

// claimOf returns the zero claim for a log of which the Set knows nothing.
func (b *Books) claimOf(layout *manifest.Layout) (claim, error) {
	return b.claimAs(filepath.Base(layout.Dir.Path), layout)
}

func (b *Books) claimAs(name string, layout *manifest.Layout) (claim, error) {
	mark := layout.Slots.Mark
	a := b.accounts[name]
	switch {
	case mark.DependsOnJournal():
		return b.claimByToken(layout, a)
	case a == nil:
	case !layout.Marked && a.Token != 0 && holdsBatches(layout):
		return claim{}, markError(layout, errors.New("the mark is missing, though the log depended on its Set's journal"))
	case layout.Marked && mark.LogID == a.LogID:
		return claim{account: account{row: row{standing: standing{Reached: a.end()}}}}, nil
	}
	return claim{}, nil
}

func (b *Books) claimByToken(layout *manifest.Layout, named *account) (claim, error) {
	on := layout.Slots.Mark.Journal
	switch {
	case b.tableDamage != nil && on.Set != b.head.Set:
		return claim{}, blameLog(layout, b.tableDamage)
	case on.Set != b.head.Set:
		return claim{}, markError(layout, fmt.Errorf("the log's newest records may be only in the journal of its Set, and %s is missing or is another Set's. "+
			"Use the directory where it was written, or copy it together with that Set's %s* files", b.dir.File(TableName), TableName))
	}
	named = b.byToken(on.Token, named)
	if named == nil {
		return claim{}, markError(layout, errors.New("the log needs records that its Set's journal no longer has, so one of the two is an older copy"))
	}
	return claim{account{named.row, slices.Clip(named.entries)}, b.dir, b.head}, nil
}

// byToken tries named first. It is another log's account if the directory has been renamed or copied.
func (b *Books) byToken(token uint64, named *account) *account {
	if named != nil && named.Token == token {
		return named
	}
	for _, a := range b.accounts {
		if a.Token == token {
			return a
		}
	}
	return nil
}

// salvage is collect for a directory without a mark, which has only its name to show whose it is.
// The entries count if they go on from its last segment, and contradict no byte there.
func (c *claim) salvage(layout *manifest.Layout) (Owed, error) {
	reach := c.end()
	if n := len(layout.Tails); n == 0 || layout.Tails[n-1] != reach.Base {
		return Owed{}, nil
	}
	patches, err := c.patches(c.dir, c.head)
	if err != nil && !errors.Is(err, record.ErrCorrupt) {
		return Owed{}, err
	}
	reach.Cuts = 0 // as a layout without a mark has it
	owed := Owed{reach, patches}
	if fits, err := owed.fits(layout); !fits {
		return Owed{}, err
	}
	return owed, nil
}

func (c *claim) collect(layout *manifest.Layout) (Owed, error) {
	patches, err := c.patches(c.dir, c.head)
	owed := Owed{c.end(), patches}.For(layout)
	if err == nil && c.Lost {
		return owed, markError(layout, fmt.Errorf("the files %s.* are not all there, or are damaged where they may have held this log's newest records", c.dir.File(TableName)))
	}
	return owed, blameLog(layout, err)
}

// blameLog turns damage in a file of the journal into that of a log, since it is the log that must be repaired.
func blameLog(layout *manifest.Layout, err error) error {
	if damage, ok := errors.AsType[*segment.CorruptError](err); ok {
		return markError(layout, fmt.Errorf("the log's newest records may be only in its Set's journal, and %s is damaged: %w", damage.File, damage.Err))
	}
	return err
}

func holdsBatches(layout *manifest.Layout) bool {
	return slices.ContainsFunc(layout.Tails, func(base int64) bool {
		info, err := layout.Dir.FS.Stat(layout.Dir.Segment(base, segment.LogExt))
		return err != nil || info.Size > 0
	})
}

func markError(layout *manifest.Layout, cause error) error {
	return &segment.CorruptError{File: layout.Dir.File(manifest.MarkName), Offset: -1, Err: cause}
}
