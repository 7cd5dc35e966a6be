package crash

// These sweeps cut the power, kill the process, fail a call, cancel the context or fill the disk at
// every call of a backup. The directory must then be the earlier backup or the new one, and take the next.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/retention"
	"github.com/kauri/kauri/vfs"
)

const backupDir = "/backups/log-0"

// A backupScenario has two scripts for [play]. The backup under test follows both, and an earlier one the first.
type backupScenario struct {
	name          string
	earlier, then string
	first         bool // there is no earlier backup
	inSet         bool
	readOnly      bool
}

var backupScenarios = []backupScenario{
	{name: "first", first: true, then: "a b c d txn e abort f"},
	{name: "first of one segment", first: true, then: "a"},
	{name: "first of an empty log", first: true},
	{name: "first in a Set", first: true, inSet: true, then: "a b c d"},
	{name: "grown", earlier: "a", then: "b"},
	{name: "grown and rolled", earlier: "a b c txn", then: "abort d e f"},
	{name: "grown beside a writer", readOnly: true, inSet: true, earlier: "a", then: "b c d"},
	{name: "expired", earlier: "a b c d e f g", then: "before=4"},
	{name: "compacted", earlier: "a b c a b d a", then: "b e clean f"},
	{name: "cut and written again", earlier: "a b c d e", then: "from=2 x y z"},
	{name: "reset below", earlier: "a b c d", then: "reset=0 x y"},
	{name: "reset above", earlier: "a b c d", then: "reset=50"},
}

// play appends a record for each key in a script, and runs the other words. All records have the same size and time.
func play(l *partition.Log, script string) {
	stamp, producer := time.UnixMilli(1000), record.Producer{ID: 7}
	enqueue := func(batch record.Batch, err error) error {
		sure(err)
		_, err = l.EnqueueBatch(batch)
		return cmp.Or(err, l.Sync())
	}
	for word := range strings.FieldsSeq(script) {
		var offset int64
		verb, number, _ := strings.Cut(word, "=")
		_, _ = fmt.Sscan(number, &offset)
		r := record.Record{Key: []byte(word), Value: []byte("value"), Timestamp: stamp}
		switch verb {
		case "before":
			sure(l.TruncateBefore(offset))
		case "from":
			sure(l.TruncateFrom(offset))
		case "reset":
			sure(l.Reset(offset))
		case "clean":
			sure(l.SetRetention(retention.Policy{Compact: true, DirtyRatio: 1}))
			sure(cmp.Or(l.Clean(), l.SetRetention(retention.Policy{})))
		case "txn":
			sure(enqueue(record.Encode(0, record.Options{Producer: &producer, Transactional: true}, r)))
		case "abort":
			sure(enqueue(record.EncodeMarker(0, producer, record.Marker{}, stamp), nil))
		default:
			_, err := l.Append(r)
			sure(err)
		}
	}
}

// A backupRun is a scenario just before the backup under test.
type backupRun struct {
	*backupScenario
	disk            *vfs.Memory
	log             *partition.Log
	close           func()
	earlier, latest string // as [describe] gives them
}

func (sc *backupScenario) begin() *backupRun {
	r := &backupRun{backupScenario: sc, disk: vfs.NewMemory()}
	writer, closeWriter := openBackupSource(r.disk, sc.inSet)
	r.log, r.close = writer, closeWriter
	if sc.readOnly {
		reader, err := partition.Open(logDir, partition.Options{FS: r.disk, ReadOnly: true})
		sure(err)
		r.log, r.close = reader, func() { _ = reader.Close(); closeWriter() }
	}
	var err error
	play(writer, sc.earlier)
	if !sc.first {
		sure(r.backUp(context.Background()))
		r.earlier, err = describe(writer)
		sure(err)
	}
	play(writer, sc.then)
	r.latest, err = describe(writer)
	sure(err)
	return r
}

func openBackupSource(disk *vfs.Memory, inSet bool) (_ *partition.Log, closeAll func()) {
	opts := partition.Options{SegmentBytes: smallSegment}
	if !inSet {
		opts.FS = disk
		l, err := partition.Open(logDir, opts)
		sure(err)
		return l, func() { _ = l.Close() }
	}
	set, err := partition.OpenSet(dataDir, partition.SetOptions{FS: disk, EagerJournal: true, JournalBytes: 1 << 20})
	sure(err)
	l, err := set.Open(firstLog, opts)
	sure(err)
	return l, func() { _ = set.Close() }
}

func (r *backupRun) backUp(ctx context.Context) error {
	_, err := r.log.Backup(ctx, backupDir)
	return err
}

// describe gives all that a log shows of its records and transactions.
func describe(l *partition.Log) (string, error) {
	seen, err := observe(l)
	if err != nil {
		return "", err
	}
	aborted, err := l.Aborted(seen.start, seen.end)
	return fmt.Sprint(seen, aborted), err
}

// noBackup describes a directory that does not open, or is as if Backup had not been called.
const noBackup = ""

func describeBackup(disk *vfs.Memory, readOnly bool) (string, error) {
	if names, err := disk.List(backupDir); errors.Is(err, fs.ErrNotExist) || err == nil && len(names) == 0 {
		return noBackup, nil
	}
	l, err := partition.Open(backupDir, partition.Options{FS: disk, ReadOnly: readOnly})
	if errors.Is(err, partition.ErrCorrupt) && strings.Contains(err.Error(), "did not finish") {
		return noBackup, nil
	}
	if err != nil {
		return "", err
	}
	text, err := describe(l)
	return text, errors.Join(err, l.Close())
}

// holdsOneOf checks a disk that nobody else is using, and opens the backup on it.
func holdsOneOf(disk *vfs.Memory, allowed ...string) error {
	f, _ := readDir(disk, backupDir)
	if slots, _ := (manifest.Dir{FS: disk, Path: backupDir}).ReadMark(); slots.Mark.Intent != manifest.Cut {
		if _, err := f.kafkaEnd(nil); err != nil {
			return err
		}
	}
	read, readErr := describeBackup(disk, true)
	opened, err := describeBackup(disk, false)
	if err = cmp.Or(readErr, err); err == nil && (read != opened || !slices.Contains(allowed, read)) {
		err = fmt.Errorf("a reader finds %q and a writer %q; want one of %q", read, opened, allowed)
	}
	if err != nil {
		return fmt.Errorf("%w, in %v", err, f)
	}
	return nil
}

// isFinished checks what a backup that has returned leaves after a power cut.
func (r *backupRun) isFinished(disk *vfs.Memory) error {
	disk = disk.Crash(loseAll)
	layout, err := manifest.Dir{FS: disk, Path: backupDir}.Survey()
	if err != nil {
		return err
	}
	if mark := layout.Slots.Mark; !mark.AtRest || mark.Intent != manifest.None || mark.DependsOnJournal() || mark.LogID != 0 {
		return fmt.Errorf("the mark is %+v", mark)
	}
	return holdsOneOf(disk, r.latest)
}

// takesTheNext starts the program again on a disk, and backs up.
func (r *backupRun) takesTheNext(disk *vfs.Memory) error {
	l, closeAll := openBackupSource(disk, r.inSet)
	defer closeAll()
	if _, err := l.Backup(context.Background(), backupDir); err != nil {
		return fmt.Errorf("the next backup: %w", err)
	}
	return r.isFinished(disk)
}

// cutEverywhere returns the first fault after a power cut before any call. skip may leave out a sync.
func (sc *backupScenario) cutEverywhere(seeds uint64, skip func(vfs.Op) error) error {
	r := sc.begin()
	defer r.close()
	var moments []*vfs.Memory
	r.disk.Intercept(func(op vfs.Op) error {
		if op.Kind.Mutates() {
			moments = append(moments, r.disk.Clone())
		}
		return skip(op)
	})
	err := r.backUp(context.Background())
	r.disk.Intercept(nil)
	if err = cmp.Or(err, r.isFinished(r.disk)); err != nil {
		return err
	}
	for i, killed := range moments {
		for n := range seeds {
			crashSeed := n
			if n > keepAll {
				crashSeed += *seed + uint64(i)*seeds
			}
			disk := killed.Crash(crashSeed)
			if err := holdsOneOf(disk.Clone(), r.earlier, r.latest); err != nil {
				return fmt.Errorf("a power cut before call %d, seed %d: %w", i, crashSeed, err)
			}
			if n%2 == 1 { // half of the next backups follow a look at this one
				_, _ = describeBackup(disk, false)
			}
			if err := r.takesTheNext(disk); err != nil {
				return fmt.Errorf("after a power cut before call %d, seed %d: %w", i, crashSeed, err)
			}
		}
		if err := r.takesTheNext(killed); err != nil {
			return fmt.Errorf("after a kill before call %d: %w", i, err)
		}
	}
	return nil
}

func eachBackupScenario(t *testing.T, test func(*backupScenario) error) {
	slow.Sweep(t)
	t.Parallel()
	for _, sc := range backupScenarios {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			must(t, test(&sc))
		})
	}
}

func skipNothing(vfs.Op) error { return nil }

func TestABackupIsTheEarlierOrTheNewAfterAPowerCut(t *testing.T) {
	eachBackupScenario(t, func(sc *backupScenario) error { return sc.cutEverywhere(uint64(effort(4, 60)), skipNothing) })
}

// disturbEverywhere runs the backup once for each of its calls, with disturb before that call and each later one.
func (sc *backupScenario) disturbEverywhere(stride int, disturb func(r *backupRun, first bool, cancel func()) error) error {
	for at, reached := firstOfEvery(stride), true; reached; at += stride {
		r, calls := sc.begin(), 0
		ctx, cancel := context.WithCancel(context.Background())
		r.disk.Intercept(func(op vfs.Op) error {
			// A failed write to the log itself is final for the log, and has sweeps of its own.
			if op.Kind.Mutates() && strings.HasPrefix(op.Path, dataDir) {
				return nil
			}
			if calls++; calls <= at {
				return nil
			}
			return disturb(r, calls == at+1, cancel)
		})
		err := r.backUp(ctx)
		r.disk.Intercept(nil)
		r.disk.SetCapacity(0)
		cancel()
		reached = calls > at
		if err := r.checkAfter(err); err != nil {
			return fmt.Errorf("at call %d: %w", at, err)
		}
	}
	return nil
}

// checkAfter checks the directory after a backup has returned err, and backs up again.
func (r *backupRun) checkAfter(err error) error {
	var faults []error
	if err == nil {
		faults = append(faults, r.isFinished(r.disk))
	} else if errors.Is(err, partition.ErrBackupRefused) || errors.Is(err, partition.ErrCorrupt) {
		faults = append(faults, fmt.Errorf("a passing fault gave %w", err))
	}
	for _, disk := range []*vfs.Memory{r.disk.Clone(), r.disk.Crash(loseAll), r.disk.Crash(*seed + 2)} {
		faults = append(faults, holdsOneOf(disk, r.earlier, r.latest))
	}
	faults = append(faults, r.backUp(context.Background()), r.isFinished(r.disk))
	r.close()
	if fault := cmp.Or(append(faults, noHandles(r.disk))...); fault != nil {
		return fmt.Errorf("%w; the backup had returned: %v", fault, err) //nolint:errorlint // err may be nil
	}
	return nil
}

func TestABackupIsTheEarlierOrTheNewAfterAnyFailure(t *testing.T) {
	disturbances := map[string]func(r *backupRun, first bool, cancel func()) error{
		"one call fails": func(_ *backupRun, first bool, _ func()) error {
			if first {
				return syscall.EIO
			}
			return nil
		},
		"all later calls fail": func(*backupRun, bool, func()) error { return syscall.EIO },
		"the disk fills up": func(r *backupRun, first bool, _ func()) error {
			if first {
				r.disk.SetCapacity(r.disk.Used() + 1)
			}
			return nil
		},
		"the context is cancelled": func(_ *backupRun, _ bool, cancel func()) error {
			cancel()
			return nil
		},
	}
	eachBackupScenario(t, func(sc *backupScenario) error {
		for name, disturb := range disturbances {
			stride := effort(5, 1)
			if name == "one call fails" {
				stride = 1
			}
			if err := sc.disturbEverywhere(stride, disturb); err != nil {
				return fmt.Errorf("%s %w", name, err)
			}
		}
		return nil
	})
}

func TestRepairFinishesOrTakesBackAnInterruptedBackup(t *testing.T) {
	eachBackupScenario(t, func(sc *backupScenario) (fault error) {
		r := sc.begin()
		defer r.close()
		r.disk.Intercept(func(op vfs.Op) error {
			if op.Kind != vfs.OpRename && op.Kind != vfs.OpSync {
				return nil
			}
			disk := r.disk.Clone()
			before, err := describeBackup(disk, true)
			plan, planErr := repair.Prepare(manifest.Dir{FS: disk, Path: backupDir}, repair.Options{})
			if planErr == nil {
				err = cmp.Or(err, plan.Apply("/originals"), plan.Close())
			} else if before != noBackup {
				err = planErr
			}
			fault = cmp.Or(fault, err, holdsOneOf(disk, before))
			return nil
		})
		err := r.backUp(context.Background())
		r.disk.Intercept(nil)
		return cmp.Or(err, fault)
	})
}

// This is TestEverySyncIsMissed for the files of a backup.
func TestEverySyncOfABackupIsMissed(t *testing.T) {
	slow.Sweep(t)
	t.Parallel()
	reachedBy := map[site][]*backupScenario{}
	for _, sc := range backupScenarios {
		must(t, sc.cutEverywhere(0, func(op vfs.Op) error {
			if s, ok := siteOf(op); ok && isOfBackup(s.place) && !slices.Contains(reachedBy[s], &sc) {
				reachedBy[s] = append(reachedBy[s], &sc)
			}
			return nil
		}))
	}
	for removed, scenarios := range reachedBy {
		missed := slices.ContainsFunc(scenarios, func(sc *backupScenario) bool {
			return sc.cutEverywhere(12, func(op vfs.Op) error {
				if s, _ := siteOf(op); s == removed {
					return vfs.ErrSkip
				}
				return nil
			}) != nil
		})
		if !missed {
			t.Errorf("%v: nothing goes wrong without it; add the check that needs it, or remove it", removed)
		}
	}
}

func isOfBackup(place string) bool { return strings.HasPrefix(place, "backup") }
