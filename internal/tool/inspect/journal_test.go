package inspect

import (
	"math"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kauri/kauri/internal/store/journal"
	"github.com/kauri/kauri/partition"
)

// The ring is so small that it is reused all the time, and the writer also rolls, and ends its dependence.
func TestReadersBesideALiveSetSeeEveryAcknowledgedRecord(t *testing.T) {
	dir := t.TempDir()
	set, err := partition.OpenSet(dir, partition.SetOptions{EagerJournal: true, JournalBytes: journal.MinBytes})
	check(t, err)
	defer set.Close()

	const rounds, perRound = 4, 40
	acknowledged := make(chan int64, rounds*perRound)
	var writer errgroup.Group
	writer.Go(func() error {
		defer close(acknowledged)
		for range rounds {
			log, err := set.Open("a", partition.Options{SegmentAge: 25 * time.Millisecond})
			for i := 0; i < perRound && err == nil; i++ {
				if _, err = log.Append(numbered(log.EndOffset())); err == nil {
					acknowledged <- log.EndOffset()
				}
			}
			if err == nil {
				err = log.Close()
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	defer func() { check(t, writer.Wait()) }()

	path, lasting := filepath.Join(dir, "a"), new(journal.Finder)
	for end := range acknowledged {
		for _, finder := range []*journal.Finder{lasting, new(journal.Finder)} {
			log, err := Open(Place{Path: path}, finder)
			check(t, err)
			if got := read(log.NewReader(Everything()), math.MaxInt); int64(len(got.offsets)) < end || got.wrong || got.err != nil {
				t.Fatalf("with %d acknowledged, read %+v", end, got)
			}
			if r := reportOn(log); r.End < end || len(r.Faults)+len(r.Errors) > 0 {
				t.Fatalf("with %d acknowledged, the report is %+v", end, r)
			}
		}
		reader, err := partition.Open(path, partition.Options{ReadOnly: true})
		check(t, err)
		if got := reader.EndOffset(); got < end {
			t.Errorf("with %d acknowledged, a ReadOnly log ends at %d", end, got)
		}
		check(t, reader.Close())
	}
}
