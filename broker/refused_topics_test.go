package broker_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// MirrorMaker only logs a refused creation, and then produces to the topic all the same.
func TestATopicThatWasRefusedWithItsSettingsIsNotMadeWithout(t *testing.T) {
	r := startRig(t)
	askFor := func(topic string) int16 {
		request := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}
		return ask[*kmsg.MetadataResponse](r.client, request).Topics[0].ErrorCode
	}
	refuse := func(request *kmsg.CreateTopicsRequest, want *kerr.Error) {
		t.Helper()
		wantCode(t, "the creation", ask[*kmsg.CreateTopicsResponse](r.client, request).Topics[0].ErrorCode, want)
	}

	refuse(creation("tiered", 1, "retention.ms=-1", "remote.storage.enable=true"), kerr.InvalidConfig)
	wantCode(t, "after a refused setting", askFor("tiered"), kerr.UnknownTopicOrPartition)
	r.wantLogged("tiered storage")

	twoReplicas := creation("wide", 1, "retention.ms=-1")
	twoReplicas.Topics[0].ReplicationFactor = 2
	refuse(twoReplicas, kerr.InvalidReplicationFactor)
	wantCode(t, "after a refused replication factor", askFor("wide"), kerr.UnknownTopicOrPartition)

	dryRun := creation("tried", 1, "remote.storage.enable=true")
	dryRun.ValidateOnly = true
	refuse(dryRun, kerr.InvalidConfig)
	wantCode(t, "after a dry run", askFor("tried"), nil)

	r.create("tiered", 1)
	wantCode(t, "the deletion", r.deleteTopic("tiered"), nil)
	wantCode(t, "after a creation that was taken", askFor("tiered"), nil)
}

func TestARefusedTopicIsNotMadeByAnotherNodeNorAfterARestart(t *testing.T) {
	f := startFleet(t)
	wantCode(t, "the creation", f.at(1).tryCreate("tiered", 1, "remote.storage.enable=true").ErrorCode, kerr.InvalidConfig)
	f.stop(1)
	f.start(1)
	request := &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("tiered")}}}
	for id := int32(1); id <= 3; id++ {
		wantCode(t, "the topic", ask[*kmsg.MetadataResponse](f.at(id), request).Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	}
}
