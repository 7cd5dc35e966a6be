package backup_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/replica/datadir"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/internal/tool/backup"
	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/vfs"
)

// contentsOf returns the records in a stopped node's partitions.
func (s *site) contentsOf(data string) map[string][]string {
	s.Helper()
	stored, err := quorum.ReadStored(s.dir(data))
	must(s, err)
	contents := map[string][]string{}
	for topic := range stored.Image.Topics() {
		for index := range topic.Partitions.All() {
			name := datadir.PartitionName(topic.Name, index)
			log, err := partition.Open(s.dir(data, name).Path, partition.Options{FS: s.fs, ReadOnly: true})
			must(s, err)
			contents[name] = []string{topic.ID.String()}
			for r, err := range log.Scan(partition.Oldest) {
				must(s, err)
				contents[name] = append(contents[name], fmt.Sprint(r.Offset, "=", string(r.Value)))
			}
			must(s, log.Close())
		}
	}
	return contents
}

func (s *site) restoredContents() map[string][]string {
	s.Helper()
	_, err := s.tryRestore("restored", "backup")
	must(s, err)
	defer func() { must(s, s.dir().RemoveTree("restored")) }()
	return s.contentsOf("restored")
}

// A story is a stopped node, and its backup from before all that can change a log or a topic.
type story struct {
	*site
	disk          *vfs.Memory
	earlier, last map[string][]string
}

func newStory(t *testing.T) story {
	s, disk := inMemory(t)
	n := s.start("data")
	for _, topic := range []string{"rolled", "deleted", "recreated", "grown"} {
		n.create(topic, 1, "segment.bytes=200")
		n.produce(topic, "a", "b", "c")
	}
	n.create("compacted", 1, "segment.bytes=200", "cleanup.policy=compact", "min.cleanable.dirty.ratio=0.01")
	n.produce("compacted", "first")
	n.stop()
	s.backUp("data", "backup")
	earlier := s.contentsOf("data")

	n = s.start("data")
	n.produce("rolled", "d", "e", "f")
	_, deleteErr := n.DeleteRecords(n.ctx, offsetOf("rolled", 3))
	_, growErr := n.CreatePartitions(n.ctx, 1, "grown")
	must(t, errors.Join(deleteErr, growErr))
	n.delete("deleted")
	n.delete("recreated")
	n.create("recreated", 1)
	n.produce("recreated", "A", "B", "C")
	n.produce("compacted", "second", "third", "fourth", "fifth")
	eventually(t, "the first value is compacted away", func() bool { return !strings.Contains(fmt.Sprint(s.segmentsOf("data/compacted-0")), "first") })
	n.stop()
	return story{s, disk, earlier, s.contentsOf("data")}
}

// checkAfterInterruption fails unless a disk has the earlier backup or the new one, and the next run makes it the new one.
func (s story) checkAfterInterruption(disk vfs.FS) (isNew bool) {
	s.Helper()
	after := s.on(disk)
	found := after.restoredContents()
	if isNew = reflect.DeepEqual(found, s.last); !isNew {
		same(s, "the earlier backup", found, s.earlier)
	}
	same(s, "the replaced copies", after.backUp("data", "backup").Replaced, nil)
	same(s, "the next backup", after.restoredContents(), s.last)
	same(s, "its directories", after.list("backup"), []string{"compacted-0", "grown-0", "grown-1", "kauri.catalog", "recreated-0", "rolled-0"})
	return isNew
}

// crashesDuring returns what a power cut could leave before some of the changes that work makes, and after it.
func crashesDuring(disk *vfs.Memory, work func()) (crashed []*vfs.Memory) {
	var mu sync.Mutex
	changes := 0
	disk.Intercept(func(op vfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.Mutates() {
			if changes++; changes%max(1, 10 / *rounds) == 0 {
				crashed = append(crashed, disk.Crash(uint64(len(crashed)%2)), disk.Crash(uint64(changes)+1))
			}
		}
		return nil
	})
	work()
	disk.Intercept(nil)
	return append(crashed, disk.Crash(0))
}

func TestAPowerCutDuringABackupLeavesTheEarlierOrTheNew(t *testing.T) {
	slow.Test(t)
	s := newStory(t)
	var areNew []bool
	for _, crashed := range crashesDuring(s.disk, func() { s.backUp("data", "backup") }) {
		areNew = append(areNew, s.checkAfterInterruption(crashed))
	}
	same(t, "whether the first and the last are new", []bool{areNew[0], areNew[len(areNew)-1]}, []bool{false, true})
}

func TestAFailedCallDuringABackupLeavesTheEarlierOrTheNew(t *testing.T) {
	slow.Test(t)
	s := newStory(t)
	for failing, reached := int64(1), true; reached; failing += int64(max(1, 35 / *rounds)) {
		disk := s.disk.Clone()
		var calls atomic.Int64
		disk.Intercept(func(op vfs.Op) error {
			if strings.HasPrefix(op.Path, "/backup") && calls.Add(1) == failing {
				return syscall.EIO
			}
			return nil
		})
		_, err := s.on(disk).tryBackUp("data", "backup")
		disk.Intercept(nil)
		reached = calls.Load() >= failing
		if isNew := s.checkAfterInterruption(disk.Crash(uint64(failing))); err == nil && !isNew {
			t.Fatalf("call %d failed, and the backup that said nothing of it is not durable", failing)
		}
	}
}

func TestAFullTargetLeavesTheEarlierBackup(t *testing.T) {
	s := newStory(t)
	var used int
	for _, data := range s.files() {
		used += len(data)
	}
	failures := 0
	for room := 0; ; room += 4000 {
		disk := s.disk.Clone()
		disk.SetCapacity(int64(used + room))
		_, err := s.on(disk).tryBackUp("data", "backup")
		disk.SetCapacity(0)
		s.checkAfterInterruption(disk)
		if err == nil {
			break
		}
		failures++
		same(t, "whether the error is the disk's", vfs.IsFull(err), true)
	}
	same(t, "whether any run ran out of room", failures > 0, true)
}

func TestAnInterruptedFirstBackupIsRefusedAndThenGoesOn(t *testing.T) {
	s := newStory(t)
	ctx, cancel := context.WithCancel(t.Context())
	_, err := backup.Take(ctx, backup.Config{DataDir: "/data", To: "/first", FS: s.fs, Progress: func(int, int) { cancel() }})
	same(t, "whether it was cancelled", errors.Is(err, context.Canceled), true)
	_, err = s.tryRestore("restored", "first")
	wantErrorSaying(t, err, "a first backup that has not finished")

	copied := s.segmentWritesOf(func() { s.backUp("data", "first") })
	if all := s.segmentWritesOf(func() { s.backUp("data", "second") }); copied >= all {
		t.Errorf("going on took %d writes, and a new backup takes %d", copied, all)
	}
}

func (s story) segmentWritesOf(work func()) int64 {
	var writes atomic.Int64
	s.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpWrite && strings.Contains(op.Path, ".log") {
			writes.Add(1)
		}
		return nil
	})
	defer s.disk.Intercept(nil)
	work()
	return writes.Load()
}

func TestALaterRunCopiesOnlyWhatChanged(t *testing.T) {
	s := newStory(t)
	s.backUp("data", "backup")
	same(t, "the writes with no change", s.segmentWritesOf(func() { s.backUp("data", "backup") }), 0)
	s.settings[settings.CleaningPaused] = "true" // or the start might compact
	n := s.start("data")
	n.produce("recreated", "D")
	n.stop()
	same(t, "the writes for one record", s.segmentWritesOf(func() { s.backUp("data", "backup") }), 1)
	same(t, "the backup", s.restoredContents(), s.contentsOf("data"))
}

func TestAPowerCutDuringARestoreLeavesNoHalfOfANode(t *testing.T) {
	slow.Test(t)
	s := newStory(t)
	before := s.files("backup")
	crashes := crashesDuring(s.disk, func() {
		_, err := s.tryRestore("restored", "backup")
		must(t, err)
	})
	for _, crashed := range crashes {
		after := s.on(crashed)
		if names, _ := crashed.List("/restored"); slices.Contains(names, datadir.RestoreName) || len(names) == 0 {
			if len(names) > 0 {
				_, err := broker.Start(after.config("restored"))
				wantErrorSaying(t, err, "holds a restore that has not finished")
			}
			_, err := after.tryRestore("restored", "backup")
			must(t, err)
		}
		same(t, "the restored node", after.contentsOf("restored"), s.earlier)
	}
	same(t, "the last crash's node", s.on(crashes[len(crashes)-1]).start("restored").values("rolled"), "a b c")
	same(t, "the backup's files", s.files("backup"), before)
}

func TestARestoreOntoAFullDiskLeavesNothing(t *testing.T) {
	s := newStory(t)
	var writes atomic.Int64
	s.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpWrite && writes.Add(1) > 20 {
			return syscall.ENOSPC
		}
		return nil
	})
	_, err := s.tryRestore("restored", "backup")
	same(t, "whether the error is the disk's", vfs.IsFull(err), true)
	same(t, "the directories", s.list(""), []string{"backup", "data"})
}

func TestTopicsMayComeAndGoDuringABackup(t *testing.T) {
	slow.Test(t)
	s, _ := inMemory(t)
	n := s.start("data")
	n.create("steady", 1)
	n.produce("steady", "a")
	n.create("t", 2)
	n.produce("t", "0")
	for generation, acted := 0, true; acted; generation++ {
		left := generation * max(1, 15 / *rounds)
		_, acted = s.backUpWhile(func(path string) bool {
			if strings.HasPrefix(path, "/data/") {
				left--
			}
			return left < 0
		}, func() error {
			n.delete("t")
			n.create("t", 2)
			n.produce("t", fmt.Sprint(generation+1), "more")
			n.commit("g", "t", 2)
			return nil
		})
		restored, _ := s.restore("backup")
		same(t, "the steady topic", restored.values("steady"), "a")
		topics, err := restored.ListTopics(restored.ctx)
		must(t, err)
		if !topics.Has("t") {
			restored.create("t", 1)
			same(t, "the offset of a topic that the backup lacks", restored.committed("g", "t"), kadm.Offset{At: -1})
		} else if first, _, _ := strings.Cut(restored.values("t"), " "); first != fmt.Sprint(generation) && first != fmt.Sprint(generation+1) {
			t.Fatalf("generation %d was recreated, and the backup has %q", generation, first)
		}
		restored.stop()
	}
}
