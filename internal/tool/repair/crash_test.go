package repair_test

import (
	"errors"
	"maps"
	"strings"
	"syscall"
	"testing"

	"github.com/kauri/kauri/internal/store/kafkadir"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// A trial is a damaged directory and what an undisturbed repair makes of it.
type trial struct {
	damaged       *disk
	opts          repair.Options
	report        repair.Report
	before, after map[string]string
	originals     map[string]string // before, but with a journal's records
}

func eachTrial(t *testing.T, run func(*testing.T, *trial)) {
	spoil := func(d *disk) *disk {
		d.write(segment.Name(12, kafkadir.SnapshotExt), []byte("producers"))
		d.write(kafkadir.EpochsName, []byte("0\n2\n0 0\n1 12\n"))
		d.flip(logName(6), 140, 1)
		d.flip(logName(12), -1, 1)
		return d
	}
	for name, c := range map[string]struct {
		build func(*testing.T) *disk
		opts  repair.Options
	}{
		"keep":             {func(t *testing.T) *disk { return spoil(marked(t, plain())) }, keepRest},
		"truncate":         {func(t *testing.T) *disk { return spoil(marked(t, plain())) }, truncate},
		"truncate Kafka's": {func(t *testing.T) *disk { return spoil(foreign(t, plain())) }, truncate},
		"set aside":        {func(t *testing.T) *disk { return rottenAboveTheMark(t, 65) }, keepRest},
		"journal": {func(t *testing.T) *disk {
			d := journaled(t)
			d.overwrite(ringFile, frameBytes+100, 0xff)
			return d
		}, keepRest},
		"split": {func(t *testing.T) *disk {
			return foreign(t, segments{0: {batch(0, 1), batch(1<<31, 1), batch(1<<31+1, 1)}, 1<<31 + 2: nil})
		}, keepRest},
	} {
		t.Run(name, func(t *testing.T) {
			tr := &trial{damaged: c.build(t), opts: c.opts}
			undisturbed := tr.damaged.clone()
			var err error
			tr.report, err = undisturbed.mend(c.opts)
			check(t, err)
			tr.before, tr.after = tr.damaged.files(), undisturbed.files()
			tr.originals = maps.Clone(tr.before)
			if name == "journal" {
				tr.originals[logName(4)] = string(undisturbed.read("../backup/originals/" + logName(4)))
			}
			run(t, tr)
		})
	}
}

// judge checks what a disturbed repair left, and that another finishes it.
func (tr *trial) judge(d *disk, backup string) error {
	files := d.files()
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, ".repair") })
	if !maps.Equal(files, tr.before) {
		if err := tr.checkBackup(d); err != nil {
			return err
		}
	}
	// Open sets batches aside by itself, so such a log opens while it is untouched.
	opensAnyway := tr.report.SetAside != "" && maps.Equal(files, tr.before)
	if !maps.Equal(files, tr.after) && !opensAnyway {
		if _, _, err := d.scan(); !errors.Is(err, partition.ErrCorrupt) {
			return errors.Join(errors.New("half repaired, and not reported as damaged"), err)
		}
	}
	if _, err := d.apply(tr.opts, backup); err != nil {
		return err
	}
	if !maps.Equal(d.files(), tr.after) {
		return errors.New("a second repair ends with other files than an undisturbed one")
	}
	return nil
}

func (tr *trial) checkBackup(d *disk) error {
	saved := manifest.Dir{FS: d.FS, Path: "/backup/originals"}
	for name, original := range tr.originals {
		if after, kept := tr.after[name]; kept && after == original {
			continue
		}
		if data, err := saved.Read(name, 1<<20); err != nil || string(data) != original {
			return errors.Join(errors.New("the log was changed before the backup had "+name), err)
		}
	}
	script, err := saved.Read("../undo.sh", 1<<20)
	if err == nil && !strings.HasSuffix(string(script), "sync\n") {
		err = errors.New("the undo script is not whole")
	}
	return err
}

// powerCuts repairs with one sync skipped, or none if skip is 0, and judges a
// power cut before each call and after the last.
func (tr *trial) powerCuts(seeds uint64, skip int) (states, syncs int, err error) {
	d := tr.damaged.clone()
	cut := func(op vfs.Op) {
		for seed := uint64(0); seed < seeds && err == nil; seed++ {
			states++
			if seed > 1 {
				err = tr.judge(d.on(d.memory.Crash(uint64(states)+seed)), "/second")
			} else {
				err = tr.judge(d.on(d.memory.Crash(seed)), "/second")
			}
			if err != nil {
				err = errors.Join(errors.New("power cut before "+string(op.Kind)+" "+op.Path), err)
			}
		}
	}
	d.memory.Intercept(func(op vfs.Op) error {
		if op.Kind.Mutates() {
			cut(op)
		}
		if op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir {
			syncs++
			if syncs == skip {
				return vfs.ErrSkip
			}
		}
		return nil
	})
	_, applyErr := d.apply(tr.opts, "/backup")
	if err == nil && !maps.Equal(d.on(d.memory.Crash(0)).files(), tr.after) {
		err = errors.New("the repair is not durable")
	}
	return states, syncs, errors.Join(err, applyErr)
}

func TestPowerCutAtEveryCall(t *testing.T) {
	slow.Sweep(t)
	eachTrial(t, func(t *testing.T, tr *trial) {
		seeds := uint64(3)
		if *thorough {
			seeds = 32
		}
		states, _, err := tr.powerCuts(seeds, 0)
		check(t, err)
		t.Logf("%d crash states", states)
	})
}

func TestPowerCutsNoticeAMissingSync(t *testing.T) {
	slow.Sweep(t)
	eachTrial(t, func(t *testing.T, tr *trial) {
		if !*thorough || len(tr.before) > 2 {
			t.Skip("it runs with -thorough, on the smallest trial")
		}
		_, syncs, _ := tr.powerCuts(0, 0)
		noticed := 0
		for skip := 1; skip <= syncs; skip++ {
			if _, _, err := tr.powerCuts(12, skip); err != nil {
				noticed++
			}
		}
		// The rest order the indexes for Kafka's sake, or sync an empty file.
		t.Logf("%d of %d missing syncs noticed", noticed, syncs)
		if noticed < syncs/2 {
			t.Fail()
		}
	})
}

func TestEveryCallFails(t *testing.T) {
	slow.Sweep(t)
	eachTrial(t, func(t *testing.T, tr *trial) {
		faults := 0
		for _, fault := range []error{syscall.EIO, syscall.ENOSPC} {
			for failing := 1; ; failing++ {
				d, calls := tr.damaged.clone(), 0
				d.memory.Intercept(func(vfs.Op) error {
					calls++
					if calls == failing {
						return fault
					}
					return nil
				})
				_, err := d.apply(tr.opts, "/backup")
				d.memory.Intercept(nil)
				if calls < failing {
					break
				}
				if !errors.Is(err, fault) || errors.Is(err, record.ErrCorrupt) || d.memory.OpenHandles() > 0 {
					t.Fatalf("call %d failed with %v, and the repair returned %v with %d files open", failing, fault, err, d.memory.OpenHandles())
				}
				err = nil
				if *thorough {
					err = tr.judge(d.on(d.memory.Crash(uint64(failing))), "/second")
				}
				// The very same command must work again.
				if err = errors.Join(err, tr.judge(d, "/backup")); err != nil {
					t.Fatalf("call %d failed with %v: %v", failing, fault, err)
				}
				faults++
			}
		}
		t.Logf("%d faults", faults)
	})
}
