package broker_test

import (
	"errors"
	"path"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/vfs"
)

// Each round fails the next call on the metadata's files, until a start makes no more.
func TestAnIOErrorInTheMetadataFailsTheStartAndNotTheProgram(t *testing.T) {
	r := startRig(t)
	r.create("t", 1)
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

func TestANodeThatCannotStoreATermFailsAndElectsNobody(t *testing.T) {
	f := startFleet(t)
	quorumAt := func(id int32) kmsg.DescribeQuorumResponseTopicPartition {
		c := f.at(id)
		defer c.Close()
		topic := kmsg.DescribeQuorumRequestTopic{Topic: "__cluster_metadata", Partitions: make([]kmsg.DescribeQuorumRequestTopicPartition, 1)}
		return ask[*kmsg.DescribeQuorumResponse](c, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{topic}}).Topics[0].Partitions[0]
	}
	leader := int32(-1)
	eventually(t, "there is a controller", func() bool {
		leader = quorumAt(1).LeaderID
		return leader > 0
	})
	broken, sound := leader%3+1, (leader+1)%3+1
	f.disk(broken).Intercept(func(op vfs.Op) error {
		if op.Kind == vfs.OpWrite && path.Base(op.Path) == "kauri.stable" {
			return syscall.EIO
		}
		return nil
	})
	f.isolate(leader)
	select {
	case <-f.brokers[broken-1].Failed():
	case <-patient(t).Done():
		t.Fatal("the broker has not failed")
	}
	if elected := quorumAt(sound).LeaderID; elected == sound || elected == broken {
		t.Errorf("node %d was elected with a vote that is not stored", elected)
	}
	f.network.Mend()
	if err := f.brokers[broken-1].Close(); !errors.Is(err, syscall.EIO) {
		t.Errorf("Close returned %v", err)
	}
	f.disk(broken).Intercept(nil)
	f.start(broken)
}
