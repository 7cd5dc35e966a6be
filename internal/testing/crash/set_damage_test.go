package crash

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
)

// A setImage is the files that a Set has left, and what its logs must hold.
type setImage struct {
	tree
	want map[string]state
	// batches has each log's batches, by which a copy in the ring shows whose it is.
	batches map[string][][]byte
}

// The ways in which a Set's life can end.
var (
	whenClosed = func(w *world) (tree, error) {
		err := w.closeSet()
		return readTree(w.disk.Clone()), err
	}
	whenKilled = func(w *world) (tree, error) { return readTree(w.disk.Clone()), nil }
	whenCut    = func(w *world) (tree, error) { return readTree(w.disk.Crash(loseAll)), nil }
	// whenCutLater is a power cut after the kernel has written back the journal's mark, and nothing else.
	whenCutLater = func(w *world) (tree, error) {
		own, _ := readDir(w.disk.Clone(), dataDir)
		return readTree(w.disk.Crash(loseAll)).with(journalMarkName, own[journalMarkName]), nil
	}
)

func (w *world) image(end func(*world) (tree, error)) (image setImage, err error) {
	image = setImage{want: map[string]state{}, batches: map[string][][]byte{}}
	for name, f := range readTree(w.disk.Clone()).dirs {
		image.want[name] = w.world(name).now
		for _, base := range f.bases() {
			data := f[segment.Name(base, segment.LogExt)]
			for data = data[:indexOf(data, base, nil).Summary().Size]; len(data) > 0; {
				size, err := record.SizeOf(data)
				sure(err)
				image.batches[name], data = append(image.batches[name], data[:size]), data[size:]
			}
		}
	}
	image.tree, err = end(w)
	return image, err
}

// imageOf takes a scenario through its setup.
func imageOf(t *testing.T, sc scenario, end func(*world) (tree, error)) (image setImage) {
	t.Helper()
	must(t, newTrial(t, &sc).play(func(w *world) (err error) {
		image, err = w.image(end)
		return err
	}))
	return image
}

// An allowance is what some damage may do to the logs of a Set.
type allowance struct {
	reported func(log string, err error) bool // for the errors that a log may give
	shortens string                           // the log that may lack its last record, if any
}

// anyDamage allows every log to be refused.
var anyDamage = allowance{reported: func(_ string, err error) bool { return errors.Is(err, partition.ErrCorrupt) }}

// wholeOrReported opens each log of a damaged tree, first ReadOnly and then in its Set, and
// returns those that the Set refuses. A refused log must stay refused once the Set has been closed.
func (image setImage) wholeOrReported(damaged tree, allowed allowance) (refused []string, _ error) {
	disk := damaged.disk()
	judge := func(name string, l *partition.Log, err error) error {
		reported := func(err error) bool { return allowed.reported(name, err) }
		if err != nil {
			if reported(err) {
				return nil
			}
			return fmt.Errorf("%s: %w", name, err)
		}
		want := image.want[name]
		if name == allowed.shortens && l.EndOffset() < want.end {
			want, _ = endAt(want.end - 1)(want)
		}
		if err := errors.Join(answers(l, want, reported), l.Close()); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
	names, changed := slices.Sorted(maps.Keys(image.want)), watchChanges(disk)
	for _, name := range names {
		l, err := partition.Open(path.Join(dataDir, name), partition.Options{FS: disk, ReadOnly: true})
		if err := errors.Join(judge(name, l, err), changed()); err != nil {
			return nil, fmt.Errorf("ReadOnly: %w", err)
		}
	}
	for round := 0; round < 2 && len(names) > 0; round++ {
		s, err := partition.OpenSet(dataDir, partition.SetOptions{FS: disk})
		if err != nil {
			return nil, err
		}
		refused = nil
		for _, name := range names {
			l, openErr := s.Open(name, partition.Options{})
			if openErr != nil {
				refused = append(refused, name)
			}
			err = errors.Join(err, judge(name, l, openErr))
		}
		if err := errors.Join(err, s.Close()); err != nil {
			return nil, fmt.Errorf("Set %d: %w", round, err)
		}
		if round > 0 && !slices.Equal(refused, names) {
			return nil, fmt.Errorf("one Set refused %v, and the next only %v", names, refused)
		}
		names = refused
	}
	return refused, nil
}

// Each of these ends with one record of the first log, alone in the ring's last frame.
var damagedSets = []scenario{
	{name: "recycled", set: smallRing, opts: small,
		setup: slices.Concat(halfRing, do(put("d e f"), on("b", put("d e")), on("c", put("b")), putInOneFrame("g b:f c:a"), put("h")))},
	{name: "saved", set: smallRing, setup: slices.Concat(savedLog, do(put("cd"), truncateFrom(3), put("e")))},
}

func TestEveryFlippedByteOfASetIsHarmlessOrReported(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	endings := map[string]func(*world) (tree, error){"closed": whenClosed, "killed": whenKilled, "power cut": whenCut, "later power cut": whenCutLater}
	for _, sc := range damagedSets {
		for ending, end := range endings {
			t.Run(sc.name+"/"+ending, func(t *testing.T) {
				t.Parallel()
				r := setRot{setImage: imageOf(t, sc, end), markTrails: ending == "power cut"}
				must(t, r.flipAll("", r.own))
				for name, f := range r.dirs {
					must(t, r.flipAll(name, f))
				}
				if *long && strings.HasSuffix(ending, "power cut") && r.refusals == 0 {
					t.Error("no damage in the journal kept a log closed, so the logs did not need it")
				}
			})
		}
	}
}

// A setRot is a Set to damage.
type setRot struct {
	setImage
	markTrails bool // the journal's
	refusals   int  // for damage in the journal
}

// flipAll damages the files of a log, or those of the journal if log is empty.
func (r *setRot) flipAll(log string, f files) error {
	for _, name := range f.names() {
		for position := range f[name] {
			masks, stride := []byte{1 << (position % 8)}, effort(2039, 17)
			if !isPadding(f[name], position) {
				masks, stride = append(masks, 255)[:effort(1, 2)], effort(53, 1)
			}
			if position%stride != firstOfEvery(stride) {
				continue
			}
			for _, mask := range masks {
				tried.setFlips.Add(1)
				if err := r.check(log, name, position, mask); err != nil {
					return fmt.Errorf("%s byte %d ^ %#x: %w", path.Join(log, name), position, mask, err)
				}
			}
		}
	}
	return nil
}

func (r *setRot) check(log, name string, position int, mask byte) error {
	damaged := r.tree
	if log != "" {
		damaged.dirs = maps.Clone(r.dirs)
		damaged.dirs[log] = r.dirs[log].flipped(name, position, mask)
		_, err := r.wholeOrReported(damaged, allowance{reported: func(of string, err error) bool { return of == log && blames(err, name) }})
		return err
	}
	damaged.own = r.own.flipped(name, position, mask)
	refused, err := r.wholeOrReported(damaged, r.allowanceFor(name, position))
	r.refusals += len(refused)
	return err
}

// allowanceFor lets damage in the journal touch only the logs that it must. The table has two copies
// and the mark is a lower bound, so damage in those touches none.
func (r *setRot) allowanceFor(name string, position int) (allowed allowance) {
	data, owner := r.own[name], ""
	for log, batches := range r.batches {
		for _, batch := range batches {
			if from := bytes.Index(data, batch); from >= 0 && from <= position && position < from+len(batch) {
				owner = log
			}
		}
	}
	holdsRecords := name != tableName && name != journalMarkName
	allowed.reported = func(log string, err error) bool {
		return holdsRecords && (owner == "" || owner == log) && errors.Is(err, partition.ErrCorrupt)
	}
	// The one known limit: above a mark that trails, rot in the last frame looks like a torn write.
	if batches := r.batches[firstLog]; r.markTrails && bytes.Contains(data, batches[len(batches)-1]) {
		allowed.shortens = firstLog
	}
	return allowed
}
