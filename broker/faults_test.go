package broker_test

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/store/manifest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/partition"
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

func (r *rig) wantLogged(text string) {
	r.t.Helper()
	if !strings.Contains(r.log.String(), text) {
		r.t.Fatalf("the log lacks %q:\n%s", text, r.log.String())
	}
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
		r.wantLogged(c.logs)
		same(t, "the other topic", r.produce("good", batchOf("three")), 2)
		wantCode(t, "delete", r.deleteTopic("bad"), nil)
	}
}

func TestAFullDiskStopsOnlyProducers(t *testing.T) {
	r := startRig(t)
	r.create("t", 1)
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
	wantCode(t, "the one behind it", r.tryProduce("hog", 0, sequenced(2, 0, 1, "x")).ErrorCode, kerr.OutOfOrderSequenceNumber)
	same(t, "deleting records", r.deleteBefore("t", 1).LowWatermark, 1)
	wantCode(t, "deleting a topic", r.deleteTopic("hog"), nil)
	r.disk.SetCapacity(0)
	wantCode(t, "produce with room again", produce(), nil)
	eventually(t, "the new topic is served", func() bool { return r.tryProduce("made-while-full", 0, batchOf("v")).ErrorCode == 0 })
}

func TestAFailedSyncIsNeverAcknowledgedAndThePartitionComesBack(t *testing.T) {
	r := startRig(t)
	r.create("t", 1)
	r.produce("t", sequenced(1, 0, 0, "a"))
	var once sync.Once
	r.disk.Intercept(func(op vfs.Op) (err error) {
		if isLog(op, vfs.OpSync) {
			once.Do(func() { err = syscall.EIO })
		}
		return err
	})
	again := sequenced(1, 0, 1, "b")
	wantCode(t, "produce", r.tryProduce("t", 0, again).ErrorCode, kerr.KafkaStorageError)
	eventually(t, "the retry succeeds", func() bool { return r.tryProduce("t", 0, again).ErrorCode == 0 })
	r.cutPower()
	same(t, "records", r.values("t"), []string{"0=a", "1=b"})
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
		r := startRig(t)
		r.create("t", 1)
		must(t, r.broker.Close())
		config := r.config()
		spoil(r, &config)
		if _, err := broker.Start(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		must(t, r.broker.Close())
		same(t, "open handles", r.disk.OpenHandles(), 0)
	}
}

func TestBrokenMetadataStorageEndsTheBroker(t *testing.T) {
	r := startRig(t)
	r.disk.Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpSync && strings.HasSuffix(op.Path, ".log") {
			return syscall.EIO
		}
		return nil
	})
	if r.tryCreate("t", 1).ErrorCode == 0 {
		t.Error("the topic was acknowledged")
	}
	<-r.broker.Failed()
	if err := r.broker.Close(); !errors.Is(err, syscall.EIO) {
		t.Error(err)
	}
}

func TestBadTopicsCreateNoFile(t *testing.T) {
	r := startRig(t, "max.partitions=5")
	r.create("a.b", 1)
	before, err := r.disk.List("/data")
	must(t, err)
	for _, name := range []string{"..", ".", "a/b", "../x", `a\b`, "", "a\x00", "é", strings.Repeat("x", 250), "a_b"} {
		wantCode(t, name, r.tryCreate(name, 1).ErrorCode, kerr.InvalidTopicException)
		auto := ask[*kmsg.MetadataResponse](r.client, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
		wantCode(t, name, auto.Topics[0].ErrorCode, kerr.InvalidTopicException)
	}
	wantCode(t, "ours", r.tryCreate("__kauri_metadata", 1).ErrorCode, kerr.InvalidRequest)
	wantCode(t, "again", r.tryCreate("a.b", 1).ErrorCode, kerr.TopicAlreadyExists)
	wantCode(t, "no partitions", r.tryCreate("t", 0).ErrorCode, kerr.InvalidPartitions)
	wantCode(t, "too many", r.tryCreate("t", 1<<31-1).ErrorCode, kerr.PolicyViolation)
	wantCode(t, "a setting that would not hold", r.tryCreate("t", 1, "remote.storage.enable=true").ErrorCode, kerr.InvalidConfig)
	after, err := r.disk.List("/data")
	must(t, err)
	same(t, "files", after, before)
	root, err := r.disk.List("/")
	must(t, err)
	same(t, "files above", root, []string{"data"})

	same(t, "topics for a null list", len(r.metadata()), 1)
	empty := &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{}}
	same(t, "topics for an empty list", len(ask[*kmsg.MetadataResponse](r.client, empty).Topics), 0)
}

func TestALogFromElsewhereIsAdoptedOnlyWhenAsked(t *testing.T) {
	r := startRig(t)
	log, err := partition.Open("/data/t-0", partition.Options{FS: r.disk})
	must(t, err)
	batch := sequenced(0, 0, 0, "theirs")
	batch.SetLeaderEpoch(7)
	must(t, errors.Join(log.EnqueueCopy(batch), log.Close()))

	wantCode(t, "with the default retention", r.tryCreate("t", 1).ErrorCode, kerr.PolicyViolation)
	r.create("t", 1, "retention.ms=-1")
	same(t, "the leader epoch", r.metadata("t")[0].Partitions[0].LeaderEpoch, 8)
	r.cutPower()
	r.produce("t", sequenced(0, 0, 0, "ours"))
	same(t, "records", r.values("t"), []string{"0=theirs", "1=ours"})

	log, err = partition.Open("/data/u-1", partition.Options{FS: r.disk})
	must(t, err)
	must(t, log.Close())
	r.create("u", 1)
	grow := func() int16 {
		request := &kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "u", Count: 2}}}
		return ask[*kmsg.CreatePartitionsResponse](r.client, request).Topics[0].ErrorCode
	}
	wantCode(t, "as a new partition, with the default retention", grow(), kerr.PolicyViolation)
	r.set("u", "retention.ms=-1")
	wantCode(t, "as a new partition", grow(), nil)
}

func TestBothCoordinatorsStartAtTheLimitOfPartitions(t *testing.T) {
	r := startRig(t, "max.partitions=2")
	r.create("t", 2)
	for kind := range int8(2) {
		request := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: "k", CoordinatorType: kind}
		wantCode(t, "find", ask[*kmsg.FindCoordinatorResponse](r.client, request).ErrorCode, nil)
	}
}

func TestALostPartitionOfOffsetsHidesOnlyItsOwnGroups(t *testing.T) {
	r := startRig(t, "offsets.topic.num.partitions=2")
	r.create("t", 1)
	r.findCoordinators()
	for _, group := range []string{"a", "b"} { // in partitions 1 and 0
		request := &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{
			{Topic: "t", Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)},
		}}
		wantCode(t, "commit", ask[*kmsg.OffsetCommitResponse](r.client, request).Topics[0].Partitions[0].ErrorCode, nil)
	}
	must(t, r.broker.Close())
	removeAll(t, r.disk, "/data/__consumer_offsets-1")
	r.start()
	eventually(t, "the other group is listed", func() bool {
		listed := ask[*kmsg.ListGroupsResponse](r.client, &kmsg.ListGroupsRequest{Version: 4}).Groups
		return len(listed) == 1 && listed[0].Group == "b"
	})
}

func TestManyClientsCreateOneTopicAtOnce(t *testing.T) {
	r := startRig(t)
	for round := range 20 {
		name := fmt.Sprint("t", round)
		var clients sync.WaitGroup
		for range 4 {
			c := dial(t, r.broker.Addr())
			clients.Go(func() {
				got := ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}})
				if code := got.Topics[0].ErrorCode; code != 0 || c.tryProduce(name, 0, batchOf("v")).ErrorCode != 0 {
					t.Errorf("%s: %v", name, kerr.ErrorForCode(code))
				}
			})
		}
		clients.Wait()
		wantCode(t, "delete", r.deleteTopic(name), nil)
		if _, err := r.disk.Stat(path.Join("/data", name+"-0")); !errors.Is(err, fs.ErrNotExist) {
			t.Error(err)
		}
	}
	if slices.Contains(strings.Fields(r.log.String()), "level=ERROR") {
		t.Error(r.log.String())
	}
}
