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
)

func enqueueInTransaction(t tester, l *partition.Log, producer int64) int64 {
	t.Helper()
	batch, err := record.Encode(0, record.Options{Producer: &record.Producer{ID: producer}, Transactional: true}, record.Record{})
	noError(t, err)
	offset, err := l.EnqueueBatch(batch)
	noError(t, err)
	return offset
}

func enqueueMarker(t tester, l *partition.Log, producer int64, commit bool) int64 {
	t.Helper()
	offset, err := l.EnqueueBatch(record.EncodeMarker(0, record.Producer{ID: producer}, record.Marker{Commit: commit}, time.Time{}))
	noError(t, err)
	return offset
}

// abortedLog returns a closed log that holds one aborted transaction, of producer 7.
func abortedLog(t *testing.T) (dir string) {
	dir = t.TempDir()
	l := openLog(t, dir, partition.Options{})
	enqueueInTransaction(t, l, 7)
	enqueueMarker(t, l, 7, false)
	noError(t, l.Close())
	return dir
}

func wantTheAbort(t *testing.T, l *partition.Log) {
	t.Helper()
	if got, err := l.Aborted(0, 2); err != nil || len(got) != 1 || got[0].ProducerID != 7 {
		t.Errorf("the aborted transactions are %v, %v", got, err)
	}
}

func TestAbortedAndCommittedReadsMatchAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := compactOpen(t, partition.Options{SegmentBytes: 400})
		reader := openLog(t, compactDir, partition.Options{FS: l.fs, ReadOnly: true})
		open := map[int64][]int64{}
		var committed []int64
		var aborted []segment.Aborted

		checkAborted := func(from, until int64) {
			want := slices.DeleteFunc(slices.Clone(aborted), func(a segment.Aborted) bool { return a.LastOffset < from || a.FirstOffset >= until })
			got, err := l.Aborted(from, until)
			noError(t, err)
			for i := range got {
				got[i].LastStableOffset = 0
			}
			if !slices.Equal(got, want) || l.Stats().IndexRebuilds > 0 {
				t.Fatalf("got %v, want %v; %+v", got, want, l.Stats())
			}
		}
		checkCommitted := func(reader *partition.Log, from int64) {
			stable := l.EndOffset()
			for _, offsets := range open {
				stable = min(stable, offsets[0])
			}
			want := slices.DeleteFunc(slices.Sorted(slices.Values(committed)), func(offset int64) bool { return offset < from || offset >= stable })
			var got []int64
			for r, err := range reader.ScanCommitted(from) {
				noError(t, err)
				got = append(got, r.Offset)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"plain": func(t *rapid.T) {
				offset, err := l.Append(record.Record{})
				noError(t, err)
				committed = append(committed, offset)
			},
			"write": func(t *rapid.T) {
				producer := rapid.Int64Range(0, 2).Draw(t, "producer")
				open[producer] = append(open[producer], enqueueInTransaction(t, l.Log, producer))
			},
			"end": func(t *rapid.T) {
				producer, commit := rapid.Int64Range(0, 2).Draw(t, "producer"), rapid.Bool().Draw(t, "commit")
				offset := enqueueMarker(t, l.Log, producer, commit)
				if commit {
					committed = append(committed, open[producer]...)
				} else if len(open[producer]) > 0 {
					aborted = append(aborted, segment.Aborted{ProducerID: producer, FirstOffset: open[producer][0], LastOffset: offset})
				}
				delete(open, producer)
			},
			"reopen": func(*rapid.T) { l.reopen() },
			"": func(t *rapid.T) {
				noError(t, l.Sync())
				from := rapid.Int64Range(0, l.EndOffset()).Draw(t, "from")
				checkAborted(from, rapid.Int64Range(from, l.EndOffset()).Draw(t, "until"))
				checkCommitted(l.Log, from)
				checkCommitted(reader, from)
			},
		})
		noError(t, l.Close())
	})
}

func TestAWrongTransactionIndexChangesNoAnswer(t *testing.T) {
	const producerIDsLastByte = 9
	flip := func(t *testing.T, path string) { flipInPlace(t, path, producerIDsLastByte, 1) }
	for name, harm := range map[string]func(t *testing.T, path string){
		"removed": func(t *testing.T, path string) { noError(t, os.Remove(path)) },
		"flipped": flip,
	} {
		t.Run(name, func(t *testing.T) {
			dir := abortedLog(t)
			harm(t, filesWith(t, dir, segment.TxnIndexExt)[0])
			wantTheAbort(t, openLog(t, dir, partition.Options{}))
		})
	}
	t.Run("flipped while mapped, and rechecked", func(t *testing.T) {
		dir := abortedLog(t)
		l := openLog(t, dir, partition.Options{})
		wantTheAbort(t, l)
		flip(t, filesWith(t, dir, segment.TxnIndexExt)[0])
		l.RecheckIndexes()
		wantTheAbort(t, l)
	})
}

func TestFollowCommittedWaitsBehindAnOpenTransaction(t *testing.T) {
	l := openLog(t, t.TempDir(), partition.Options{})
	fill(t, l, 1, 1)
	enqueueInTransaction(t, l, 7)
	noError(t, errOf(l.Append(record.Record{})))
	for r, err := range l.FollowCommitted(t.Context(), 0) {
		noError(t, err)
		if r.Offset > 0 {
			wantEqual(t, "the next offset", r.Offset, 2)
			break
		}
		enqueueMarker(t, l, 7, false)
	}
}
