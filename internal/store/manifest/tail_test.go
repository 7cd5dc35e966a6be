package manifest

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

func batchAt(offset int64, valueBytes int) []byte {
	batch, _ := record.Encode(offset, record.Options{}, record.Record{Value: make([]byte, valueBytes)})
	return batch
}

func rotten(batch []byte) []byte {
	batch[len(batch)-2]++
	return batch
}

func sourceOf(data ...[]byte) segment.Source {
	whole := slices.Concat(data...)
	return segment.Source{File: bytes.NewReader(whole), Size: int64(len(whole)), Limit: 1000}
}

func TestTornTailOrDamage(t *testing.T) {
	type tail struct {
		data              []byte
		foreign, unsynced Verdict
	}
	first, second := batchAt(0, 1), batchAt(1, 1)
	tails := []tail{
		{make([]byte, 100_000), Zeros, Zeros},
		{rotten(batchAt(1, 1)), Torn, Torn},
		{rotten(batchAt(1, 5000)), Torn, Torn}, // over the limit
		{first, Damaged, Stranded},             // whole, with the wrong offset
		{slices.Concat(second[:30], batchAt(2, 1)), Damaged, Stranded},
		{slices.Concat(make([]byte, 100_000), batchAt(2, 1)), Damaged, Stranded},
		{slices.Concat(second[:30], first), Damaged, Torn},            // followed by stale bytes
		{bytes.Repeat(batchAt(1, 900)[:61], 1000), Damaged, Stranded}, // too many false headers
	}
	for length := 1; length < len(second); length++ {
		want := map[bool]Verdict{true: Zeros, false: Torn}[length < 8] // an offset starts with zeros
		tails = append(tails, tail{second[:length], want, want})
	}
	for i, c := range tails {
		for rule, want := range map[TailRule]Verdict{Strict: Damaged, Foreign: c.foreign, Unsynced: c.unsynced} {
			source, x := sourceOf(first, c.data), segment.NewIndexer(0, nil)
			damage, isDamage := errors.AsType[*segment.CorruptError](rule.Scan(x, source))
			got, err := rule.Judge(source, int64(len(first)), 1)
			if err != nil || got != want || isDamage != (want == Damaged) || x.Summary().Next != 1 ||
				isDamage && (damage.Position != int64(len(first)) || damage.Offset != 1) {
				t.Errorf("tail %d under rule %d: verdict %d, %v, want %d; the scan ends at %d with %v", i, rule, got, err, want, x.Summary().Next, damage)
			}
		}
	}
}

func TestOnlyUnsyncedBytesEndAtAGapAndNoneAtALargeBatch(t *testing.T) {
	for rule, want := range map[TailRule]int64{Strict: 6, Foreign: 6, Unsynced: 1} {
		x := segment.NewIndexer(0, nil)
		if err := rule.Scan(x, sourceOf(batchAt(0, 1), batchAt(5, 1))); err != nil || x.Summary().Next != want {
			t.Errorf("rule %d: the log ends at %d: %v", rule, x.Summary().Next, err)
		}
		if err := rule.Scan(x, sourceOf(make([]byte, x.Summary().Size), batchAt(want, 5000))); !errors.Is(err, record.ErrTooLarge) {
			t.Errorf("rule %d: a sound batch over the limit gave %v", rule, err)
		}
	}
}

func FuzzForeignTail(f *testing.F) {
	f.Add(slices.Concat(batchAt(0, 1), rotten(batchAt(1, 1)), batchAt(2, 1)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := Foreign.Scan(segment.NewIndexer(0, nil), sourceOf(data)); err != nil && !isCorrupt(err) && !errors.Is(err, record.ErrTooLarge) {
			t.Fatal(err)
		}
	})
}

func TestLookBelievesAFailureOnlyInADirectoryThatStandsStill(t *testing.T) {
	for changes, want := range map[int]int{0: 2, 5: 6, 1000: maxLooks} {
		d, looks := sampleDir(t), 0
		err := d.Look(func(*Layout) error {
			looks++
			noError(t, d.Replace(LogName(int64(100+min(looks, changes))), nil))
			return record.ErrCorrupt
		})
		if !errors.Is(err, record.ErrCorrupt) || looks != want {
			t.Errorf("%d changes took %d looks: %v", changes, looks, err)
		}
	}
}
