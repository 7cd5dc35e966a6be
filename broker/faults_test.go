package broker_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/vfs"
)

func flip(t testing.TB, disk vfs.FS, name string, position int64) {
	t.Helper()
	file, err := disk.Edit(name)
	must(t, err)
	b := make([]byte, 1)
	_, err = file.ReadAt(b, position)
	must(t, err)
	b[0] ^= 0x10
	_, err = file.WriteAt(b, position)
	must(t, errors.Join(err, file.Sync(), file.Close()))
}

func removeAll(t testing.TB, disk vfs.FS, dir string) {
	t.Helper()
	names, err := disk.List(dir)
	must(t, err)
	must(t, errors.Join(manifest.Dir{FS: disk, Path: dir}.RemoveAll(names), disk.Remove(dir)))
}

func TestADamagedPartitionGoesOfflineAlone(t *testing.T) {
	const segment = "/data/bad-0/00000000000000000000.log"
	for name, c := range map[string]struct {
		harm func(*rig)
		logs string
	}{
		"found at the start": {func(r *rig) {
			r.disk = r.disk.Clone()
			flip(t, r.disk, segment, 65)
		}, "logdump repair '/data/bad-0'"},
		"found by a fetch": {func(r *rig) {
			must(t, r.broker.Close())
			flip(t, r.disk, segment, 16)
		}, "logdump repair '/data/bad-0'"},
		"directory gone": {func(r *rig) {
			must(t, r.broker.Close())
			removeAll(t, r.disk, "/data/bad-0")
		}, "the log in /data/bad-0 is gone"},
		"another topic's": {func(r *rig) {
			must(t, r.broker.Close())
			must(t, manifest.Dir{FS: r.disk, Path: "/data/bad-0"}.Replace("partition.metadata", []byte("version: 0\ntopic_id: other")))
		}, "belongs to the topic with id"},
	} {
		t.Log(name)
		r := startRig(t)
		for _, topic := range []string{"bad", "good"} {
			r.create(topic, 1)
			r.produce(topic, batchOf("one"))
			r.produce(topic, batchOf("two"))
		}
		c.harm(r)
		r.restart()
		wantCode(t, "fetch", r.fetch("bad", 0).ErrorCode, kerr.KafkaStorageError)
		wantCode(t, "produce", r.tryProduce("bad", 0, batchOf("three")).ErrorCode, kerr.KafkaStorageError)
		wantCode(t, "metadata", r.metadata("bad")[0].Partitions[0].ErrorCode, kerr.LeaderNotAvailable)
		r.log.want(t, c.logs)
		same(t, "the other topic", r.produce("good", batchOf("three")), 2)
		wantCode(t, "delete", r.deleteTopic("bad"), nil)
	}
}

func TestAFullDiskStopsOnlyProducers(t *testing.T) {
	r := startRigWithTopic(t)
	r.create("hog", 1)
	r.produce("hog", batchOf(strings.Repeat("x", 900<<10)))
	r.disk.SetCapacity(r.disk.Used() + 300<<10)
	var sequence int32
	produce := func() int16 {
		code := r.tryProduce("t", 0, sequenced(1, 0, sequence, strings.Repeat("x", 50<<10))).ErrorCode
		if code == 0 {
			sequence++
		}
		return code
	}
	for produce() == 0 {
	}
	for range 2 {
		r.disk.SetCapacity(r.disk.Used())
		wantCode(t, "produce", produce(), kerr.KafkaStorageError)
		same(t, "records", len(r.values("t")), int(sequence))
		r.restart()
	}

	r.disk.SetCapacity(r.disk.Used())
	r.create("made-while-full", 1)
	wantCode(t, "a first batch", r.tryProduce("hog", 0, sequenced(2, 0, 0, strings.Repeat("x", 99<<10))).ErrorCode, kerr.KafkaStorageError)
	r.disk.SetCapacity(0)
	wantCode(t, "the one behind it, which finds room", r.tryProduce("hog", 0, sequenced(2, 0, 1, "x")).ErrorCode, kerr.OutOfOrderSequenceNumber)
	r.disk.SetCapacity(r.disk.Used())
	same(t, "deleting records", r.deleteBefore("t", 1).LowWatermark, 1)
	wantCode(t, "deleting a topic", r.deleteTopic("hog"), nil)
	r.disk.SetCapacity(0)
	wantCode(t, "produce with room again", produce(), nil)
	eventually(t, "the new topic is served", func() bool { return r.tryProduce("made-while-full", 0, batchOf("v")).ErrorCode == 0 })
}

func TestAFailedSyncIsNeverAcknowledgedAndThePartitionComesBack(t *testing.T) {
	r := startRigWithTopic(t)
	r.produce("t", sequenced(1, 0, 0, "a"))
	r.failNextSync()
	again := sequenced(1, 0, 1, "b")
	wantCode(t, "produce", r.tryProduce("t", 0, again).ErrorCode, kerr.KafkaStorageError)
	eventually(t, "the retry succeeds", func() bool { return r.tryProduce("t", 0, again).ErrorCode == 0 })
	r.cutPower()
	same(t, "records", r.values("t"), []string{"0=a", "1=b"})
}

func TestADeletionThatTheDiskCutShortDoesNotBlockTheName(t *testing.T) {
	r := startRigWithTopic(t)
	r.produce("t", batchOf("old"))
	failOn(r.disk, vfs.OpRemove, ".log", syscall.EIO)
	wantCode(t, "deleting", r.deleteTopic("t"), nil)
	r.create("t", 1)
	r.disk.Intercept(nil)
	eventually(t, "the new topic is served", func() bool { return r.tryProduce("t", 0, batchOf("new")).ErrorCode == 0 })
	same(t, "records", r.values("t"), []string{"0=new"})
}

// The power goes at every change of the disk, from the first start on.
func TestAPowerCutAnywhereLosesNothingAcknowledged(t *testing.T) {
	slow.Test(t)
	type cut struct {
		disk *vfs.Memory
		done int
	}
	var mu sync.Mutex
	var cuts []cut
	var done int
	r := &rig{disk: vfs.NewMemory(), client: client{t: t}}
	disk := r.disk
	disk.Intercept(func(op vfs.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if op.Kind.Mutates() {
			cuts = append(cuts, cut{disk.Crash(uint64(len(cuts) % 7)), done})
		}
		return nil
	})
	// Each state is that of the topic after a step.
	steps := []struct {
		do    func()
		state string
	}{
		{r.start, "absent"},
		{func() { r.create("t", 1) }, ""},
		{func() { r.produce("t", sequenced(1, 0, 0, "a")) }, "0=a"},
		{r.restart, "0=a"},
		{func() { r.produce("t", sequenced(1, 0, 1, "b")) }, "0=a 1=b"},
		{func() { r.set("t", "segment.ms=1000000") }, "0=a 1=b"},
		{func() { r.deleteBefore("t", 1) }, "1=b"},
		{func() { r.deleteTopic("t") }, "absent"},
		{func() { r.create("t", 1) }, ""},
		{func() { r.produce("t", batchOf("c")) }, "0=c"},
		{func() { must(t, r.broker.Close()) }, "0=c"},
	}
	for _, step := range steps {
		step.do()
		mu.Lock()
		done++
		mu.Unlock()
	}
	for i, c := range cuts {
		after := &rig{disk: c.disk, client: client{t: t}}
		after.start()
		got := "absent"
		if after.metadata("t")[0].ErrorCode == 0 {
			got = strings.Join(after.values("t"), " ")
		} else {
			after.create("t", 1)
			same(t, "a new topic of the name", after.values("t"), nil)
		}
		if got != steps[c.done].state && got != steps[max(c.done-1, 0)].state {
			t.Fatalf("cut %d, in step %d: the topic is %q", i, c.done, got)
		}
		after.produce("t", batchOf("more"))
		must(t, errors.Join(after.Close(), after.broker.Close()))
		same(t, "open handles", c.disk.OpenHandles(), 0)
	}
	t.Log(len(cuts), "power cuts")
}

func TestWhatStopsAStart(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	const metadata = "/data/__kauri_metadata-0"
	for want, spoil := range map[string]func(*rig, *broker.Config){
		"/data is in use": func(r *rig, _ *broker.Config) { r.start() },
		"Kafka's own log directory": func(r *rig, _ *broker.Config) {
			must(t, manifest.Dir{FS: r.disk, Path: "/data"}.Replace("meta.properties", nil))
		},
		"belongs to node 1, and":          func(_ *rig, c *broker.Config) { c.NodeID = 2 },
		"one partition's directory":       func(_ *rig, c *broker.Config) { c.DataDir = "/data/t-0" },
		"needs a data directory":          func(_ *rig, c *broker.Config) { c.DataDir = "" },
		"address already in use":          func(_ *rig, c *broker.Config) { c.Listen = taken.Addr().String() },
		"no Java classes":                 func(_ *rig, c *broker.Config) { c.Settings = map[string]string{"authorizer.class.name": "x"} },
		"the cluster's metadata is gone":  func(r *rig, _ *broker.Config) { removeAll(t, r.disk, metadata) },
		"kauri.node is damaged":           func(r *rig, _ *broker.Config) { flip(t, r.disk, "/data/kauri.node", 20) },
		"kauri.node is gone":              func(r *rig, _ *broker.Config) { must(t, r.disk.Remove("/data/kauri.node")) },
		metadata + "/0000000000000000000": func(r *rig, _ *broker.Config) { flip(t, r.disk, metadata+"/00000000000000000001.log", 70) },
	} {
		r := startRigWithTopic(t)
		must(t, r.broker.Close())
		config := r.config()
		spoil(r, &config)
		wantErrorSaying(t, "the start", tryStart(t, config), want)
		must(t, r.broker.Close())
		same(t, "open handles", r.disk.OpenHandles(), 0)
	}
}

func TestALostPartitionOfOffsetsHidesOnlyItsOwnGroups(t *testing.T) {
	r := startRigWithTopic(t, "offsets.topic.num.partitions=2")
	r.findCoordinators()
	for _, group := range []string{"a", "b"} { // in partitions 1 and 0
		wantCode(t, "commit", r.committed(committing(group, 0)), nil)
	}
	must(t, r.broker.Close())
	removeAll(t, r.disk, "/data/__consumer_offsets-1")
	r.start()
	eventually(t, "the other group is listed", func() bool {
		listed := ask[*kmsg.ListGroupsResponse](r.client, &kmsg.ListGroupsRequest{Version: 4}).Groups
		return len(listed) == 1 && listed[0].Group == "b"
	})
}

// Each round fails the next call on the metadata's files, until a start makes no more.
func TestAnIOErrorInTheMetadataFailsTheStartAndNotTheProgram(t *testing.T) {
	slow.Test(t)
	r := startRigWithTopic(t)
	r.produce("t", batchOf("kept"))
	must(t, r.broker.Close())
	for failing := int64(1); ; failing++ {
		after := &rig{disk: r.disk.Clone(), client: client{t: t}}
		var calls atomic.Int64
		after.disk.Intercept(func(op vfs.Op) error {
			if strings.Contains(op.Path, "__kauri_metadata-0/") && calls.Add(1) == failing {
				return syscall.EIO
			}
			return nil
		})
		b, err := broker.StartContext(patient(t), after.config())
		after.disk.Intercept(nil)
		if err == nil {
			err = b.Close()
		}
		if err != nil && !strings.Contains(err.Error(), syscall.EIO.Error()) {
			t.Fatalf("call %d failed, and the error does not say so: %v", failing, err)
		}
		after.start()
		same(t, "records", after.values("t"), []string{"0=kept"})
		must(t, errors.Join(after.Close(), after.broker.Close()))
		same(t, "open handles", after.disk.OpenHandles(), 0)
		if calls.Load() < failing {
			return
		}
	}
}

func TestANodeThatCannotStoreATermElectsNobody(t *testing.T) {
	f := startFleet(t)
	leader := int32(-1)
	eventually(t, "there is a controller", func() bool {
		leader = quorumOf(f.at(1)).LeaderID
		return leader > 0
	})
	broken, sound := leader%3+1, (leader+1)%3+1
	failOn(f.disk(broken), vfs.OpWrite, "/kauri.stable", syscall.EIO)
	f.isolate(leader)
	eventually(t, "the storage has failed", func() bool { return strings.Contains(f.log.String(), "the metadata's storage has failed") })
	if elected := quorumOf(f.at(sound)).LeaderID; elected == sound || elected == broken {
		t.Errorf("node %d was elected with a vote that is not stored", elected)
	}
	f.network.Mend()
	f.disk(broken).Intercept(nil)
	eventually(t, "it is back", func() bool { return strings.Contains(f.log.String(), "the broker has started again") })
}

// copyOnWriteFS is like btrfs, where a write over old bytes needs a free block for the new ones.
type copyOnWriteFS struct{ vfs.FS }

func (s copyOnWriteFS) Edit(path string) (vfs.File, error)   { return s.wrap(s.FS.Edit(path)) }
func (s copyOnWriteFS) Create(path string) (vfs.File, error) { return s.wrap(s.FS.Create(path)) }

func (s copyOnWriteFS) wrap(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return copyOnWriteFile{file, s.FS}, nil
}

type copyOnWriteFile struct {
	vfs.File
	disk vfs.FS
}

func (f copyOnWriteFile) WriteAt(p []byte, position int64) (int, error) {
	const blockBytes = 4096
	size, sizeErr := f.Size()
	space, spaceErr := f.disk.Space("/")
	if err := errors.Join(sizeErr, spaceErr); err != nil {
		return 0, err
	}
	if position < size && space.Free < blockBytes {
		return 0, syscall.ENOSPC
	}
	return f.File.WriteAt(p, position)
}

func (r *rig) startOnCopyOnWrite() {
	r.t.Helper()
	config := r.config()
	config.FS = copyOnWriteFS{r.disk}
	b, err := broker.StartContext(patient(r.t), config)
	must(r.t, err)
	r.broker, r.client = b, dial(r.t, b.Addr())
}

func TestAFullCopyOnWriteDiskStartsAndCanBeEmptied(t *testing.T) {
	for name, stop := range map[string]func(*rig){
		"after a clean stop": func(r *rig) { must(r.t, r.broker.Close()) },
		"after a power cut": func(r *rig) {
			r.disk = r.disk.Crash(0)
			must(r.t, r.broker.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := startRig(t)
			large := strings.Repeat("x", 900<<10)
			r.create("hog", 1)
			r.create("t", 1)
			r.produce("hog", batchOf(large))
			r.produce("hog", batchOf(large))
			r.produce("t", batchOf("old"))
			r.produce("t", batchOf("new"))
			stop(r)

			r.disk.SetCapacity(r.disk.Used())
			r.startOnCopyOnWrite()
			same(t, "records", r.values("t"), []string{"0=old", "1=new"})
			r.disk.SetCapacity(r.disk.Used())
			same(t, "deleting records", r.deleteBefore("t", 1).LowWatermark, 1)
			r.disk.SetCapacity(r.disk.Used())
			wantCode(t, "deleting a topic", r.deleteTopic("hog"), nil)
			same(t, "the next offset", r.produce("t", batchOf("more")), 2)
			must(t, r.broker.Close())
		})
	}
}

func TestProducersNeverGetTheSpaceThatADeletionNeeds(t *testing.T) {
	r := startRig(t)
	const rounds = 20
	for round := range rounds {
		r.create(fmt.Sprint("hog", round), 1)
	}
	must(t, r.broker.Close())
	r.disk.SetCapacity(r.disk.Used() + 1<<20)
	r.startOnCopyOnWrite()
	for round := range rounds {
		hog := fmt.Sprint("hog", round)
		for _, size := range []int{100 << 10, 4 << 10} {
			code := int16(0)
			for code == 0 {
				code = r.tryProduce(hog, 0, batchOf(strings.Repeat("x", size))).ErrorCode
			}
			wantCode(t, "producing to a full disk", code, kerr.KafkaStorageError)
		}
		wantCode(t, "deleting the topic", r.deleteTopic(hog), nil)
	}
}
