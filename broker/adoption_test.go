package broker_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/partition"
	"github.com/kauri/kauri/record"
)

func yearOldBatch(value string) record.Batch {
	return encode(record.Options{}, record.Record{Key: []byte("k"), Value: []byte(value), Timestamp: time.Now().AddDate(-1, 0, 0)})
}

func TestALogIsNotAdoptedIfADefaultWouldDeleteFromIt(t *testing.T) {
	for _, c := range []struct {
		defaults, own string
		want          *kerr.Error
	}{
		{"", "cleanup.policy=delete", kerr.PolicyViolation},
		{"", "cleanup.policy=compact,delete", kerr.PolicyViolation},
		{"", "retention.bytes=-1", kerr.PolicyViolation},
		{"log.retention.bytes=1", "retention.ms=-1", kerr.PolicyViolation},
		{"log.cleanup.policy=compact", "retention.ms=-1", kerr.PolicyViolation},
		{"log.cleanup.policy=compact,delete", "retention.ms=-1", kerr.PolicyViolation},
		{"", "retention.ms=-1", nil},
		{"log.retention.bytes=1", "cleanup.policy=compact", nil},
		{"log.retention.bytes=1", "retention.ms=-1 retention.bytes=-1", nil},
		{"log.cleanup.policy=compact", "retention.ms=-1 cleanup.policy=delete", nil},
	} {
		t.Run(c.defaults+" "+c.own, func(t *testing.T) {
			r := startRig(t, strings.Fields(c.defaults)...)
			plantLog(t, r.disk, "/data/t-0", yearOldBatch("old"))
			wantCode(t, "created for a client", r.autoCreate(1, "t"), kerr.PolicyViolation)
			wantCode(t, "as a topic", r.tryCreate("t", 1, strings.Fields(c.own)...).ErrorCode, c.want)

			plantLog(t, r.disk, "/data/u-1", yearOldBatch("old"))
			r.create("u", 1, strings.Fields(c.own)...)
			wantCode(t, "as a new partition", r.growToTwo("u"), c.want)
		})
	}
}

func TestALaterDefaultDoesNotReachAnAdoptedLog(t *testing.T) {
	r := startRig(t)
	plantLog(t, r.disk, "/data/t-0", yearOldBatch("old"))
	r.create("t", 1, "retention.ms=-1")
	r.set("", "log.retention.bytes=1", "log.cleanup.policy=compact,delete")
	described := ask[*kmsg.DescribeConfigsResponse](r.client, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t", ConfigNames: []string{"cleanup.policy", "retention.bytes"}},
	}})
	inForce := map[string]string{}
	for _, setting := range described.Resources[0].Configs {
		inForce[setting.Name] = *setting.Value
	}
	same(t, "the settings", inForce, map[string]string{"cleanup.policy": "delete", "retention.bytes": "-1"})
}

func TestALogThatAnotherNodeMadeATopicOfWaitsForItsSettings(t *testing.T) {
	f := startFleet(t, "log.retention.check.interval.ms=1")
	holder := f.at(1)
	for _, topic := range []string{"t", "deleted"} {
		plantLog(t, f.disk(1), "/data/"+topic+"-0", yearOldBatch("old"))
		wantCode(t, "create", f.at(2).createOn(topic, []int32{1}), nil)
		eventually(t, "the holder knows the topic", func() bool { return holder.metadata(topic)[0].ErrorCode == 0 })
		wantCode(t, "fetch", holder.fetch(topic, 0).ErrorCode, kerr.KafkaStorageError)
	}
	wantCode(t, "delete", holder.deleteTopic("deleted"), nil)
	same(t, "the log that was never adopted", f.stored(1, "deleted-0"), []string{"old"})
	holder.set("t", "retention.ms=-1")
	same(t, "records", holder.values("t"), []string{"0=old"})
}

func TestManyPartitionsAreAdoptedAtOnce(t *testing.T) {
	const partitions = 8
	r := startRig(t)
	for i := range partitions {
		plantLog(t, r.disk, fmt.Sprint("/data/t-", i), sequenced(int64(i), 0, 0, "old"))
	}
	r.create("t", partitions, "retention.ms=-1")
	for i := range int32(partitions) {
		same(t, "the offset", r.tryProduce("t", i, batchOf("new")).BaseOffset, 1)
	}
	if strings.Contains(r.log.String(), "level=ERROR") {
		t.Error(r.log.String())
	}
}

func TestATransactionThatAnAdoptedLogLeftOpenIsNamed(t *testing.T) {
	r := startRig(t)
	plantLog(t, r.disk, "/data/t-0", encode(record.Options{Producer: &record.Producer{ID: 7}, Transactional: true}, recordsOf("undecided")...))
	r.create("t", 1, "retention.ms=-1")
	same(t, "the last stable offset", r.lastStable(), 0)
	r.log.want(t, "kauri txn abort")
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

	plantLog(t, r.disk, "/data/u-1")
	r.create("u", 1)
	wantCode(t, "as a new partition, with the default retention", r.growToTwo("u"), kerr.PolicyViolation)
	r.set("u", "retention.ms=-1")
	wantCode(t, "as a new partition", r.growToTwo("u"), nil)
}
