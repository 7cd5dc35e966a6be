package repair_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/tool/repair"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

const logPath = "/log"

var (
	thorough = flag.Bool("thorough", false, "try more flips and crash states")

	keepRest = repair.Options{}
	truncate = repair.Options{Truncate: true}
)

// disk is a log's directory in memory, with the records that it should hold.
type disk struct {
	manifest.Dir
	t      *testing.T
	memory *vfs.Memory
	want   map[int64]string
	end    int64
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func at(offset int64) time.Time { return time.UnixMilli(1_700_000_000_000 + offset%1000) }

func encode(base int64, opts record.Options, values ...string) record.Batch {
	var records []record.Record
	for i, value := range values {
		records = append(records, record.Record{Timestamp: at(base + int64(i)), Value: []byte(value)})
	}
	batch, err := record.Encode(base, opts, records...)
	if err != nil {
		panic(err)
	}
	batch.SetLeaderEpoch(1)
	return batch
}

// batch holds count records, each with its offset in its value.
func batch(base, count int64) record.Batch {
	var values []string
	for offset := base; offset < base+count; offset++ {
		values = append(values, fmt.Sprint("v", offset))
	}
	return encode(base, record.Options{}, values...)
}

func inTransaction(offset, producer int64) record.Batch {
	return encode(offset, record.Options{Transactional: true, Producer: &record.Producer{ID: producer}}, "t")
}

func marker(offset, producer int64, commit bool) record.Batch {
	return record.EncodeMarker(offset, record.Producer{ID: producer}, record.Marker{Commit: commit}, at(offset))
}

type segments map[int64][]record.Batch

// foreign returns a directory that no kauri has opened.
func foreign(t *testing.T, files segments) *disk {
	t.Helper()
	d := (&disk{t: t, want: map[int64]string{}}).on(vfs.NewMemory())
	check(t, d.memory.Mkdir(logPath))
	check(t, d.memory.SyncDir("/"))
	for base, batches := range files {
		d.write(logName(base), slices.Concat(batches...))
		d.end = max(d.end, base)
		for _, b := range batches {
			d.end = max(d.end, b.LastOffset()+1)
			for r, err := range b.Records(record.DefaultLimit) {
				check(t, err)
				if !b.Control() {
					d.want[r.Offset] = string(r.Value)
				}
			}
		}
	}
	return d
}

// marked returns a directory that kauri has adopted and closed.
func marked(t *testing.T, files segments) *disk {
	t.Helper()
	d := foreign(t, files)
	log := d.open()
	for _, err := range log.Scan(partition.Oldest) { // which writes the indexes
		check(t, err)
	}
	check(t, log.Close())
	check(t, d.Sync())
	return d
}

// plain is offsets 0 to 17 in three segments of three batches.
func plain() segments {
	return segments{
		0:  {batch(0, 2), batch(2, 1), batch(3, 3)},
		6:  {batch(6, 1), batch(7, 3), batch(10, 2)},
		12: {batch(12, 2), batch(14, 2), batch(16, 2)},
	}
}

func logName(base int64) string { return segment.Name(base, segment.LogExt) }

func (d *disk) on(memory *vfs.Memory) *disk {
	return &disk{Dir: manifest.Dir{FS: memory, Path: logPath}, t: d.t, memory: memory, want: d.want, end: d.end}
}

func (d *disk) clone() *disk { return d.on(d.memory.Clone()) }

func (d *disk) open() *partition.Log {
	d.t.Helper()
	log, err := partition.Open(logPath, partition.Options{FS: d.memory})
	check(d.t, err)
	return log
}

func (d *disk) read(name string) []byte {
	d.t.Helper()
	data, err := d.Read(name, math.MaxInt32)
	check(d.t, err)
	return data
}

func (d *disk) write(name string, data []byte) {
	d.t.Helper()
	check(d.t, errors.Join(d.Replace(name, data), d.Sync()))
}

func (d *disk) flip(name string, position int, mask byte) {
	d.t.Helper()
	data := d.read(name)
	data[(position+len(data))%len(data)] ^= mask
	d.write(name, data)
}

func (d *disk) files() map[string]string {
	d.t.Helper()
	names, err := d.memory.List(d.Path)
	check(d.t, err)
	files := map[string]string{}
	for _, name := range names {
		files[name] = string(d.read(name))
	}
	return files
}

func (d *disk) has(name string) bool {
	_, err := d.memory.Stat(d.File(name))
	return err == nil
}

func (d *disk) mark() manifest.Mark {
	d.t.Helper()
	slots, err := d.ReadMark()
	check(d.t, err)
	return slots.Mark
}

func (d *disk) plan(opts repair.Options) repair.Report {
	d.t.Helper()
	plan, err := repair.Prepare(d.Dir, opts)
	check(d.t, err)
	check(d.t, plan.Close())
	return plan.Report
}

func (d *disk) apply(opts repair.Options, backup string) (repair.Report, error) {
	plan, err := repair.Prepare(d.Dir, opts)
	if err != nil {
		return repair.Report{}, err
	}
	return plan.Report, errors.Join(plan.Apply(backup), plan.Close())
}

// scan reads a copy, so that Open's own recovery does not help the next step.
func (d *disk) scan() (records map[int64]string, end int64, err error) {
	log, err := partition.Open(logPath, partition.Options{FS: d.memory.Clone()})
	if err != nil {
		return nil, 0, err
	}
	defer log.Close()
	records = map[int64]string{}
	for r, err := range log.Scan(partition.Oldest) {
		if err != nil {
			return nil, 0, err
		}
		records[r.Offset] = string(r.Value)
	}
	return records, log.EndOffset(), nil
}

// mend repairs, and checks that the log then holds what it should, less exactly
// what the plan gave as lost.
func (d *disk) mend(opts repair.Options) (repair.Report, error) {
	report, err := d.apply(opts, "/backup")
	if err != nil {
		return report, err
	}
	if again := d.plan(opts); !again.Sound() {
		return report, fmt.Errorf("after %+v\na second repair finds %+v", report, again.Findings)
	}
	got, end, err := d.scan()
	if err != nil {
		return report, fmt.Errorf("after %+v: %w", report, err)
	}
	want := maps.Clone(d.want)
	maps.DeleteFunc(want, func(offset int64, _ string) bool {
		return offset < report.Start || slices.ContainsFunc(report.Lost, func(r repair.Range) bool { return r.First <= offset && offset <= r.Last })
	})
	switch {
	case !maps.Equal(got, want):
		return report, fmt.Errorf("after %+v\nthe log holds %v\n         want %v", report, got, want)
	case end != report.End, end != d.end && !report.Cut:
		return report, fmt.Errorf("after %+v\nthe log ends at %d; it ended at %d", report, end, d.end)
	}
	return report, nil
}

// expect mends, and compares the lost offsets with pairs of first and last.
func (d *disk) expect(opts repair.Options, lost ...int64) repair.Report {
	d.t.Helper()
	report, err := d.mend(opts)
	check(d.t, err)
	var got []int64
	for _, r := range report.Lost {
		got = append(got, r.First, r.Last)
	}
	if report.Sound() || !slices.Equal(got, lost) {
		d.t.Fatalf("lost %v, want %v, in %+v", got, lost, report)
	}
	return report
}
