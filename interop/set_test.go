package interop_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/segment"
	"github.com/kauri/kauri/vfs"
)

// There are three ways to make a directory whole whose records went through a Set's journal.
func TestKafkaServesTheLogsOfASet(t *testing.T) {
	s, dir := suiteShape(), t.TempDir()
	set := must(partition.OpenSet(dir, partition.SetOptions{EagerJournal: true, JournalBytes: 16 << 20}))(t)
	defer set.Close()
	write := func(topic string) *model {
		p := &model{topic: topic, dir: filepath.Join(dir, topic+"-0"), aborted: map[int64]bool{}}
		log := must(set.Open(topic+"-0", partition.Options{SegmentBytes: s.segmentBytes}))(t)
		w := s.workload()
		p.transact(t, log, w, (*workload).batch)
		p.records = append(p.records, appendBatch(t, log, w.batch()[:1])...)
		return p
	}

	reopened := write("reopened")
	cutPower(t, reopened)
	check(t, must(partition.OpenSet(filepath.Dir(reopened.dir), partition.SetOptions{}))(t).Close())

	repaired := write("repaired")
	cutPower(t, repaired)
	logdump(t, sound, "repair", repaired.dir, "--apply", "--backup", filepath.Join(t.TempDir(), "backup"))

	closed := write("closed")
	check(t, set.Close())

	partitions := []*model{reopened, repaired, closed}
	broker := install(t, partitions...)
	broker.Start(t)
	for _, p := range partitions {
		t.Run(p.topic, func(t *testing.T) { serves(t, broker, p) })
	}
}

// cutPower moves a partition to a copy of its open Set, in which its segment has lost all that was not synced.
func cutPower(t *testing.T, p *model) {
	t.Helper()
	copied := t.TempDir()
	check(t, os.CopyFS(copied, os.DirFS(filepath.Dir(p.dir))))
	p.dir = filepath.Join(copied, filepath.Base(p.dir))
	dir := manifest.Dir{FS: vfs.OS(), Path: p.dir}
	mark := must(dir.ReadMark())(t).Mark
	if !mark.DependsOnJournal() {
		t.Fatal("the log does not depend on the journal")
	}
	check(t, os.Truncate(dir.Segment(mark.Tail.Base, segment.LogExt), mark.Tail.Size))
}
