package crash

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

func TestEveryFlippedByteIsHarmlessOrReported(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	logs := []scenario{
		{name: "plain", opts: small, setup: do(threeSegments, put("cd"), truncateBefore(1))},
		{name: "one segment", opts: roomy, setup: do(put("a bc d"))},
		{name: "compacted", opts: merging, setup: slices.Concat(overwritten, do(
			clean, produce("x"), produce(""), sleep(2*time.Minute), put("f"), copyAfter(3, "gh"), put("i")))},
	}
	endings := map[string]func(*world) (*vfs.Memory, error){
		"closed":    func(w *world) (*vfs.Memory, error) { return w.disk, w.close() },
		"killed":    func(w *world) (*vfs.Memory, error) { return w.disk, nil },
		"power cut": func(w *world) (*vfs.Memory, error) { return w.disk.Crash(loseAll), nil },
	}
	for _, sc := range logs {
		for name, end := range endings {
			t.Run(sc.name+"/"+name, func(t *testing.T) {
				t.Parallel()
				var r rot
				must(t, newTrial(t, &sc).play(func(w *world) error {
					disk, err := end(w)
					r = rot{files: readFiles(disk), want: w.now, markTrails: name == "power cut"}
					return err
				}))
				must(t, r.flipAll())
			})
		}
	}
}

// rot is a directory to damage, and what it holds.
type rot struct {
	files      files
	want       state
	markTrails bool
}

func (r rot) flipAll() error {
	for _, name := range r.files.names() {
		data := r.files[name]
		for position := range data {
			padding := isPadding(data, position) // which the quick run samples
			masks := []byte{1 << (position % 8)}
			if *long && !padding {
				masks = []byte{1, 2, 4, 8, 16, 32, 64, 128, 255}
			} else if !*long && padding && position%61 != 0 {
				continue
			}
			for _, mask := range masks {
				tried.flips.Add(1)
				if err := r.check(name, position, mask); err != nil {
					return fmt.Errorf("%s byte %d ^ %#x: %w", name, position, mask, err)
				}
			}
		}
	}
	return nil
}

// isPadding reports whether a position is well inside a stretch of zeros.
func isPadding(data []byte, position int) bool {
	return position >= 32 && !slices.ContainsFunc(data[position-32:position+1], func(b byte) bool { return b != 0 })
}

// blames reports whether err lays damage to the named file. An index is never worth an error.
func blames(err error, name string) bool {
	corrupt, ok := errors.AsType[*partition.CorruptError](err)
	return ok && errors.Is(err, partition.ErrCorrupt) && filepath.Base(corrupt.File) == name &&
		(name == listName || filepath.Ext(name) == segment.LogExt)
}

func (r rot) check(name string, position int, mask byte) error {
	disk := r.files.flipped(name, position, mask).disk()
	reported := func(err error) bool { return blames(err, name) }
	for _, readOnly := range []bool{true, false} {
		changed := watchChanges(disk)
		l, err := partition.Open(logDir, partition.Options{FS: disk, ReadOnly: readOnly})
		if reported(err) {
			err = changed()
		} else if err == nil {
			want, stranded := r.expected(l, name, position, mask)
			err = errors.Join(answers(l, want, reported), keepsAndTells(l, disk, stranded), l.Close())
		}
		if err != nil {
			return fmt.Errorf("ReadOnly %v: %w", readOnly, err)
		}
	}
	return nil
}

// expected allows for the one known limit: above a mark that trails, rot looks
// like a torn tail. The log may then end just before the batch that was hit. If
// other batches follow that one, it returns them all as stranded.
func (r rot) expected(l *partition.Log, name string, position int, mask byte) (want state, stranded []byte) {
	base := slices.Max(r.files.bases())
	if !r.markTrails || name != segment.Name(base, segment.LogExt) {
		return r.want, nil
	}
	data := r.files[name]
	before, all := indexOf(data[:position], base, nil).Summary(), indexOf(data, base, nil).Summary()
	if l.EndOffset() != before.Next || before.Next == all.Next {
		return r.want, nil
	}
	size, err := record.SizeOf(data[before.Size:])
	sure(err)
	if before.Size+int64(size) < all.Size {
		stranded = r.files.flipped(name, position, mask)[name][before.Size:all.Size]
	}
	want, _ = endAt(before.Next)(r.want)
	return want, stranded
}

// answers checks that every read gives the right answer or reports the damage.
func answers(l *partition.Log, want state, reported func(error) bool) error {
	seen, err := observe(l)
	if reported(err) && len(seen.records) <= len(want.records) {
		seen.records = append(seen.records, want.records[len(seen.records):]...)
	} else if err != nil {
		return err
	}
	return errors.Join(model{want}.admit(seen), probe(l, want, reported))
}
