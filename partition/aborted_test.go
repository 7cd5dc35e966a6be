package partition_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func enqueueInTransaction(l *partition.Log, producer int64) (int64, error) {
	batch, err := record.Encode(0, record.Options{Producer: &record.Producer{ID: producer}, Transactional: true}, record.Record{})
	if err != nil {
		return -1, err
	}
	return l.EnqueueBatch(batch)
}

func enqueueMarker(l *partition.Log, producer int64, commit bool) (int64, error) {
	return l.EnqueueBatch(record.EncodeMarker(0, record.Producer{ID: producer}, record.Marker{Commit: commit}, time.Time{}))
}

func TestAbortedListsEveryTransactionThatOverlaps(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		opts := partition.Options{FS: vfs.NewMemory(), SegmentBytes: 400}
		l, err := partition.Open("/log", opts)
		noError(outer, err)
		defer func() { noError(outer, l.Close()) }()
		open := map[int64]int64{}
		var all []segment.Aborted
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				producer := rapid.Int64Range(0, 2).Draw(t, "producer")
				offset, err := enqueueInTransaction(l, producer)
				noError(outer, err)
				if _, ok := open[producer]; !ok {
					open[producer] = offset
				}
			},
			"end": func(t *rapid.T) {
				producer, commit := rapid.Int64Range(0, 2).Draw(t, "producer"), rapid.Bool().Draw(t, "commit")
				offset, err := enqueueMarker(l, producer, commit)
				noError(outer, err)
				if first, ok := open[producer]; ok && !commit {
					all = append(all, segment.Aborted{ProducerID: producer, FirstOffset: first, LastOffset: offset})
				}
				delete(open, producer)
			},
			"reopen": func(*rapid.T) {
				noError(outer, l.Close())
				l, err = partition.Open("/log", opts)
				noError(outer, err)
			},
			"": func(t *rapid.T) {
				noError(outer, l.Sync())
				from := rapid.Int64Range(0, l.EndOffset()).Draw(t, "from")
				until := rapid.Int64Range(from, l.EndOffset()).Draw(t, "until")
				want := slices.DeleteFunc(slices.Clone(all), func(a segment.Aborted) bool { return a.LastOffset < from || a.FirstOffset >= until })
				got, err := l.Aborted(from, until)
				noError(outer, err)
				for i := range got {
					got[i].LastStableOffset = 0
				}
				if !slices.Equal(got, want) || l.Stats().IndexRebuilds > 0 {
					t.Fatalf("got %v, want %v; %+v", got, want, l.Stats())
				}
			},
		})
	})
}

func TestAWrongTransactionIndexChangesNoAnswer(t *testing.T) {
	for name, harm := range map[string]func(path string){
		"removed": func(path string) { noError(t, os.Remove(path)) },
		"flipped": func(path string) { rewriteFile(t, path, func(b []byte) []byte { b[9] ^= 1; return b }) },
	} {
		dir := t.TempDir()
		l := openLog(t, dir, partition.Options{})
		_, err := enqueueInTransaction(l, 7)
		noError(t, err)
		_, err = enqueueMarker(l, 7, false)
		noError(t, err)
		noError(t, l.Close())
		harm(filesWith(t, dir, segment.TxnIndexExt)[0])

		got, err := openLog(t, dir, partition.Options{}).Aborted(0, 2)
		if err != nil || len(got) != 1 || got[0].ProducerID != 7 {
			t.Errorf("%s: %v, %v", name, got, err)
		}
	}
}

func TestCommittedReadsMatchAModel(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		opts := partition.Options{FS: vfs.NewMemory(), SegmentBytes: 400}
		l, err := partition.Open("/log", opts)
		noError(outer, err)
		defer func() { noError(outer, l.Close()) }()
		opts.ReadOnly = true
		watcher, err := partition.Open("/log", opts)
		noError(outer, err)
		defer watcher.Close()
		open := map[int64][]int64{}
		var committed []int64
		t.Repeat(map[string]func(*rapid.T){
			"plain": func(*rapid.T) {
				offset, err := l.Append(record.Record{})
				noError(outer, err)
				committed = append(committed, offset)
			},
			"write": func(t *rapid.T) {
				producer := rapid.Int64Range(0, 1).Draw(t, "producer")
				offset, err := enqueueInTransaction(l, producer)
				noError(outer, err)
				open[producer] = append(open[producer], offset)
			},
			"end": func(t *rapid.T) {
				producer, commit := rapid.Int64Range(0, 1).Draw(t, "producer"), rapid.Bool().Draw(t, "commit")
				_, err := enqueueMarker(l, producer, commit)
				if noError(outer, err); commit {
					committed = append(committed, open[producer]...)
				}
				delete(open, producer)
			},
			"": func(t *rapid.T) {
				noError(outer, l.Sync())
				from, stable := rapid.Int64Range(0, l.EndOffset()).Draw(t, "from"), l.EndOffset()
				for _, offsets := range open {
					stable = min(stable, offsets[0])
				}
				want := slices.DeleteFunc(slices.Sorted(slices.Values(committed)), func(offset int64) bool { return offset < from || offset >= stable })
				for _, reader := range []*partition.Log{l, watcher} {
					var got []int64
					for r, err := range reader.ScanCommitted(from) {
						noError(outer, err)
						got = append(got, r.Offset)
					}
					if !slices.Equal(got, want) {
						t.Fatalf("got %v, want %v", got, want)
					}
				}
			},
		})
	})
}

func TestFollowCommittedWaitsBehindAnOpenTransaction(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{})
	fill(t, l, 1, 1)
	_, err := enqueueInTransaction(l, 7)
	noError(t, err)
	_, err = l.Append(record.Record{})
	noError(t, err)
	for r, err := range l.FollowCommitted(t.Context(), 0) {
		if noError(t, err); r.Offset > 0 {
			wantEqual(t, "the next offset", r.Offset, 2)
			break
		}
		_, err = enqueueMarker(l, 7, false)
		noError(t, err)
	}
}
