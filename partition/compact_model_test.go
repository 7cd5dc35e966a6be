package partition_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	_ "github.com/kauri/kauri/internal/testing/seeded"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

// A compactEntry is a record or a marker, as it was appended.
type compactEntry struct {
	record.Record
	producer int64 // 0 outside a transaction
	marker   bool
	ended    int64 // the offset of the transaction's marker, or -1
	aborted  bool
	seen     time.Time // when a compaction first could have reached it
}

// compactModel remembers all that was appended. An entry's index is its offset.
type compactModel struct {
	*compactLog
	entries []compactEntry
	start   int64
	below   int64
	settled int64 // compaction or a marker relies on what lies below this
}

func TestCompactModel(t *testing.T) {
	slow.Test(t)
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &compactModel{}
			opts := partition.Options{
				SegmentBytes: rapid.SampledFrom([]int64{1, 300, 1000, 0}).Draw(t, "segment"),
				Codec:        rapid.SampledFrom([]record.Codec{record.None, record.Snappy}).Draw(t, "codec"),
				Retention:    retention.Policy{KeyMapBytes: rapid.SampledFrom([]int64{1, 150, 0}).Draw(t, "map")},
				CleanBelow:   func() int64 { return m.below },
			}
			if rapid.Bool().Draw(t, "colliding") {
				opts = partition.WithCollidingKeys(opts)
			}
			m.compactLog = compactManual(t, opts)
			t.Repeat(map[string]func(*rapid.T){
				"append":         m.appendRecords,
				"appendMore":     m.appendRecords,
				"end":            m.endTransaction,
				"clean":          m.cleanFully,
				"cleanCutShort":  m.cleanCutShort,
				"truncateFrom":   m.truncateFrom,
				"truncateBefore": m.truncateBefore,
				"wait":           func(*rapid.T) { time.Sleep(13 * time.Hour) },
				"":               m.check,
			})
			m.finish(t)
		})
	})
}

func (m *compactModel) appendRecords(t *rapid.T) {
	var words []string
	for i := range rapid.IntRange(1, 4).Draw(t, "records") {
		word := rapid.SampledFrom([]string{"a", "b", "c", "dd", "ee"}).Draw(t, "key")
		if rapid.IntRange(0, 3).Draw(t, "value") < 3 {
			word += fmt.Sprint("=", len(m.entries)+i)
		}
		words = append(words, word)
	}
	text, producer := strings.Join(words, " "), max(rapid.Int64Range(-2, 2).Draw(t, "producer"), 0)
	if producer == 0 {
		m.put(text)
	} else {
		m.transact(producer, text)
	}
	for _, r := range compactRecords(text) {
		r.Offset = int64(len(m.entries))
		m.entries = append(m.entries, compactEntry{Record: r, producer: producer, ended: -1})
	}
}

func (m *compactModel) endTransaction(t *rapid.T) {
	m.endOf(rapid.Int64Range(1, 2).Draw(t, "producer"), rapid.Bool().Draw(t, "commit"))
}

func (m *compactModel) endOf(producer int64, commit bool) {
	m.end(producer, commit)
	offset := int64(len(m.entries))
	m.entries = append(m.entries, compactEntry{Record: record.Record{Offset: offset}, producer: producer, marker: true, ended: -1})
	for i := range m.entries {
		if e := &m.entries[i]; e.producer == producer && e.ended < 0 {
			e.ended, e.aborted = offset, !commit
		}
	}
}

// limit returns how far compaction may go.
func (m *compactModel) limit() int64 {
	for _, e := range m.entries[m.start:] {
		if e.Offset >= m.below || e.producer > 0 && (e.ended < 0 || e.ended >= m.below) {
			return e.Offset
		}
	}
	return int64(len(m.entries))
}

func (m *compactModel) beforeCleaning(below int64) {
	m.below = below
	for i := m.start; i < m.limit(); i++ {
		if e := &m.entries[i]; e.seen.IsZero() {
			e.seen = time.Now()
			m.settled = max(m.settled, e.Offset+1, e.ended+1)
		}
	}
}

func (m *compactModel) drawBelow(t *rapid.T) int64 {
	return max(m.settled, int64(len(m.entries))-rapid.SampledFrom([]int64{0, 0, 1, 2, 5}).Draw(t, "unreplicated"))
}

func (m *compactModel) cleanFully(t *rapid.T) {
	m.beforeCleaning(m.drawBelow(t))
	m.clean()
	keys := map[string]bool{}
	for r, err := range m.Scan(partition.Oldest) {
		m.must(err)
		if r.Offset < m.limit() && (keys[string(r.Key)] || m.entries[r.Offset].aborted) {
			t.Fatalf("%s should have gone: %v", compactWord(r), m.words())
		}
		keys[string(r.Key)] = true
	}
}

// cleanCutShort cuts the power in the middle of a compaction.
func (m *compactModel) cleanCutShort(t *rapid.T) {
	m.beforeCleaning(m.drawBelow(t))
	left := rapid.IntRange(0, 200).Draw(t, "operations")
	m.fs.Intercept(func(vfs.Op) error {
		left--
		if left < 0 {
			return syscall.EIO
		}
		return nil
	})
	if err := m.Clean(); !errors.Is(err, syscall.EIO) {
		m.must(err)
	}
	m.crash(rapid.Uint64Range(0, 9).Draw(t, "crash"))
}

func (m *compactModel) truncateFrom(t *rapid.T) {
	offset := max(m.start, m.settled, int64(len(m.entries))-rapid.Int64Range(0, 4).Draw(t, "cut"))
	m.must(m.TruncateFrom(offset))
	m.entries = m.entries[:offset]
	for i := range m.entries {
		if e := &m.entries[i]; e.ended >= offset {
			e.ended, e.aborted = -1, false
		}
	}
}

func (m *compactModel) truncateBefore(t *rapid.T) {
	m.start = min(m.start+rapid.Int64Range(0, 2).Draw(t, "drop"), int64(len(m.entries)))
	m.must(m.TruncateBefore(m.start))
}

// mayBeGone reports whether compaction has had a reason to drop a record.
func (m *compactModel) mayBeGone(e compactEntry) bool {
	if e.seen.IsZero() {
		return false
	}
	return e.aborted || e.Value == nil && time.Since(e.seen) >= compactDay ||
		slices.ContainsFunc(m.entries[e.Offset+1:], func(later compactEntry) bool {
			return !later.seen.IsZero() && !later.aborted && string(later.Key) == string(e.Key)
		})
}

func (m *compactModel) check(t *rapid.T) {
	if m.StartOffset() != m.start || m.EndOffset() != int64(len(m.entries)) {
		t.Fatalf("the log spans %d to %d, want %d to %d", m.StartOffset(), m.EndOffset(), m.start, len(m.entries))
	}
	present := map[int64]bool{}
	for r, err := range m.Scan(partition.Oldest) {
		m.must(err)
		if want := m.entries[r.Offset].Record; compactWord(r) != compactWord(want) || !r.Timestamp.Equal(want.Timestamp) {
			t.Fatalf("read %v, want %v", r, want)
		}
		present[r.Offset] = true
	}
	for _, batch := range m.batches() {
		if _, ok := batch.Marker(); ok {
			present[batch.BaseOffset()] = true
		}
	}
	newest := map[string]int64{} // among the records so far that are there and committed
	for _, e := range m.entries[m.start:] {
		older, hasOlder := newest[string(e.Key)]
		switch {
		case e.marker:
			if !present[e.Offset] && (e.seen.IsZero() || time.Since(e.seen) < compactDay) {
				t.Fatalf("the marker at %d went early", e.Offset)
			}
		case present[e.Offset]:
			if e.ended >= 0 && !present[e.ended] {
				t.Fatalf("%s has lost its marker", compactWord(e.Record))
			}
			if !e.aborted {
				newest[string(e.Key)] = e.Offset
			}
		case !m.mayBeGone(e):
			t.Fatalf("%s is missing: %v", compactWord(e.Record), m.words())
		case hasOlder && !e.aborted:
			t.Fatalf("%s went before offset %d: %v", compactWord(e.Record), older, m.words())
		}
	}
}

// finish checks that in the end only each key's newest value is left.
func (m *compactModel) finish(t *rapid.T) {
	m.endOf(1, true)
	m.endOf(2, false)
	for range 2 {
		m.beforeCleaning(int64(len(m.entries)))
		m.clean()
		time.Sleep(compactDay)
	}
	m.reopen()
	m.check(t)
	var want []string
	keys := map[string]bool{}
	for _, e := range slices.Backward(m.entries[m.start:]) {
		if e.marker || e.aborted || keys[string(e.Key)] {
			continue
		}
		keys[string(e.Key)] = true
		if e.Value != nil {
			want = append(want, compactWord(e.Record))
		}
	}
	slices.Reverse(want)
	m.want(strings.Join(want, " "))
}
