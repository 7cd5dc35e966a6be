package differential

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/interop/kafka"
)

// scenarios is the table. Each has names of its own, so any can run alone.
var scenarios = []struct {
	name string
	play func(*script)
}{
	{"fresh", fresh}, // first, since it needs a broker without internal topics
	{"versions", apiVersions},
	{"frames", frames},
	{"security", security},
	{"metadata", metadata},
	{"cluster", cluster},
	{"create", createTopics},
	{"delete", deleteTopics},
	{"grow", createPartitions},
	{"elect", elections},
	{"reassign", reassignments},
	{"quorum", quorum},
	{"settings", topicSettings},
	{"broker-settings", brokerSettings},
	{"produce", producing},
	{"batches", badBatches},
	{"idempotence", idempotence},
	{"fetch", fetching},
	{"sessions", fetchSessions},
	{"list-offsets", listingOffsets},
	{"delete-records", deletingRecords},
	{"coordinators", coordinators},
	{"classic", classicVersions},
	{"classic-refusals", classicRefusals},
	{"rebalance", rebalance},
	{"static", staticMembers},
	{"timeouts", groupTimeouts},
	{"offsets", committedOffsets},
	{"group-admin", groupAdmin},
	{"consumer", consumerProtocol},
	{"consumer-refusals", consumerRefusals},
	{"consumer-static", consumerStatic},
	{"conversion", conversion},
	{"init", initProducers},
	{"txn1", firstProtocol},
	{"txn1-refusals", firstProtocolRefusals},
	{"txn2", secondProtocol},
	{"txn-offsets", transactionalOffsets},
	{"txn-timeout", transactionTimeout},
	{"txn-admin", transactionAdmin},
	{"exhaustion", epochExhaustion},
	{"internal", internalTopics}, // these two last, since Kafka lets them do harm
	{"unregister", unregistering},
}

// shared are the settings of both brokers.
var shared = kafka.Settings{
	"auto.create.topics.enable":            "true",
	"node.id":                              "1",
	"log.retention.ms":                     "-1",
	"log.segment.delete.delay.ms":          "0",
	"offsets.topic.num.partitions":         "1",
	"transaction.state.log.num.partitions": "1",
	"group.min.session.timeout.ms":         "100",
	"group.max.size":                       "3",
	"group.consumer.max.size":              "3",
}

func startKafka(t *testing.T) string {
	jvm, err := kafka.StartJVM()
	check(t, err)
	t.Cleanup(func() { check(t, jvm.Close()) })
	settings := kafka.Settings{
		"controller.quorum.append.linger.ms":                          "0",
		"group.coordinator.append.linger.ms":                          "0",
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "100",

		// Once unregistered, it would wait for minutes for leave to stop.
		"controlled.shutdown.enable": "false",
	}
	maps.Copy(settings, shared)
	address := jvm.StartBroker(t, settings).Addr
	play(t, address, func(s *script) { s.create(barrierTopic, 1) })
	return address
}

func startKauri(t *testing.T, more ...brokertest.Option) string {
	options := []brokertest.Option{brokertest.Sync(), brokertest.Topic(barrierTopic, 1)}
	for name, value := range shared {
		options = append(options, brokertest.Setting(name, value))
	}
	return brokertest.Start(t, append(options, more...)...).Addr()
}

func TestKauriAnswersAsKafka(t *testing.T) {
	theirs, ours := startKafka(t), startKauri(t)
	var oracle []step
	var played int
	for _, scenario := range scenarios {
		t.Run(scenario.name, func(t *testing.T) {
			want, got := play(t, theirs, scenario.play), play(t, ours, scenario.play)
			for _, complaint := range compare(want, got, knownIn(scenario.name)) {
				t.Error(complaint)
			}
			oracle = append(oracle, want...)
			played++
		})
	}
	t.Logf("compared %d requests", len(oracle))
	if played == len(scenarios) {
		checkVersions(t, ours, oracle)
		checkErrors(t, oracle)
	}
}

// compare returns what is wrong with kauri's steps, or with the known differences.
func compare(want, got []step, known map[string]difference) (complaints []string) {
	if len(want) != len(got) {
		return []string{fmt.Sprintf("Kafka had %d steps, and kauri %d", len(want), len(got))}
	}
	unused := maps.Clone(known)
	for i, theirs := range want {
		ours := got[i]
		paths := theirs.answer.differingPaths(ours.answer)
		if d, ok := known[theirs.label]; ok {
			delete(unused, theirs.label)
			if len(paths) == 0 {
				complaints = append(complaints, fmt.Sprintf("%v no longer differs: %s", theirs, d.reason))
			} else if theirs.answer.outcome() == d.kafka && ours.answer.outcome() == d.kauri {
				paths = slices.DeleteFunc(paths, d.covers)
			}
		}
		if len(paths) > 0 {
			complaints = append(complaints, describe(theirs, ours, paths))
		}
	}
	for label := range unused {
		complaints = append(complaints, fmt.Sprintf("a known difference names %q, which is no step", label))
	}
	return complaints
}

func describe(theirs, ours step, paths []string) string {
	const most = 8
	text := fmt.Sprintf("%v: Kafka %s, kauri %s", theirs, theirs.answer.outcome(), ours.answer.outcome())
	if theirs.answer[connection] != "" || ours.answer[connection] != "" {
		return text
	}
	for _, path := range paths[:min(len(paths), most)] {
		text += fmt.Sprintf("\n%s: Kafka %s, kauri %s", path, cmp.Or(theirs.answer[path], "absent"), cmp.Or(ours.answer[path], "absent"))
	}
	if len(paths) > most {
		text += fmt.Sprintf("\nand %d more", len(paths)-most)
	}
	return text
}

// checkVersions wants a success in every version that kauri advertises.
func checkVersions(t *testing.T, address string, oracle []step) {
	play(t, address, func(s *script) {
		for _, api := range s.quietly(askVersions(3)).(*kmsg.ApiVersionsResponse).ApiKeys {
			for _, v := range versions(api.MinVersion, api.MaxVersion) {
				// With one node there is no voter to add or remove, so those steps need only exist.
				refused := api.ApiKey == int16(kmsg.Produce) && v < 3 || api.ApiKey == int16(kmsg.AddRaftVoter) || api.ApiKey == int16(kmsg.RemoveRaftVoter) ||
					slices.Contains(needSecurity, kmsg.Key(api.ApiKey))
				if !slices.ContainsFunc(oracle, func(s step) bool {
					return s.request != nil && s.request.Key() == api.ApiKey && s.request.GetVersion() == v && (refused || s.answer.outcome() == noError)
				}) {
					t.Errorf("no step succeeds with %s v%d", kmsg.NameForKey(api.ApiKey), v)
				}
			}
		}
	})
}

// provoked are the errors that one sound node can be made to give. Left out are
// those of replication, of a failing disk, and of the moment a coordinator loads.
var provoked = map[kmsg.Key][]int16{
	kmsg.ApiVersions:            {35, 42},
	kmsg.Metadata:               {3, 17, 100},
	kmsg.Produce:                {2, 3, 10, 17, 18, 21, 32, 45, 47, 48, 49, 76, 87, 100, 120},
	kmsg.Fetch:                  {1, 3, 70, 71, 75, 100},
	kmsg.ListOffsets:            {3, 35, 42, 74, 75},
	kmsg.OffsetForLeaderEpoch:   {3, 74, 75},
	kmsg.CreateTopics:           {17, 36, 37, 38, 39, 40, 42},
	kmsg.FindCoordinator:        {15},
	kmsg.JoinGroup:              {16, 23, 24, 25, 26, 79, 81, 82},
	kmsg.SyncGroup:              {22, 23, 25, 27, 82},
	kmsg.Heartbeat:              {22, 25, 27, 82},
	kmsg.OffsetCommit:           {3, 12, 22, 25, 27, 35, 69, 82, 113},
	kmsg.OffsetFetch:            {25, 88, 113},
	kmsg.OffsetDelete:           {68, 69, 86},
	kmsg.DeleteGroups:           {68, 69},
	kmsg.DescribeGroups:         {69},
	kmsg.ConsumerGroupHeartbeat: {25, 42, 69, 81, 82, 110, 111, 112, 128},
	kmsg.ConsumerGroupDescribe:  {69},
	kmsg.InitProducerID:         {42, 47, 50, 51, 90},
	kmsg.AddPartitionsToTxn:     {3, 47, 49, 55, 90},
	kmsg.AddOffsetsToTxn:        {47, 49, 90},
	kmsg.TxnOffsetCommit:        {22, 25, 47, 48, 82, 120},
	kmsg.EndTxn:                 {47, 48, 49, 90},
	kmsg.WriteTxnMarkers:        {47, 52},

	kmsg.ElectLeaders:              {3, 42, 84},
	kmsg.AlterPartitionAssignments: {3, 39, 85},
	kmsg.DescribeQuorum:            {3},
	kmsg.UnregisterBroker:          {102},
	kmsg.AddRaftVoter:              {104},
}

func checkErrors(t *testing.T, oracle []step) {
	for key, codes := range provoked {
		for _, code := range codes {
			name := kerr.TypedErrorForCode(code).Message
			if !slices.ContainsFunc(oracle, func(s step) bool {
				return s.request != nil && s.request.Key() == int16(key) && slices.Contains(s.answer.codes(), name)
			}) {
				t.Errorf("no %s step makes Kafka answer %s", key.Name(), name)
			}
		}
	}
}

// A kauri with other settings stands in for one with a fault.
func TestComparisonCanFail(t *testing.T) {
	scenario := func(s *script) {
		s.ask("topic", askMetadata(12, true, "t"))
		s.ask("write", produce(9, topic{name: "t"}, 0, batchOf("a")))
		s.ask("read", fetch(12, topic{name: "t"}, 0))
	}
	sound := play(t, startKauri(t), scenario)
	excuse := func(label, fields string) map[string]difference {
		return map[string]difference{label: {kafka: noError, kauri: noError, fields: fields}}
	}
	for _, c := range []struct {
		name, setting, complaint string
		known                    map[string]difference
	}{
		{name: "other ids and ports", setting: "num.partitions=1"},
		{name: "a field", setting: "broker.rack=a", complaint: `.Rack: Kafka null, kauri "a"`},
		{name: "a longer list", setting: "num.partitions=2", complaint: "Partitions[1].ErrorCode: Kafka absent"},
		{name: "an error", setting: "message.max.bytes=10", complaint: "Kafka NONE, kauri MESSAGE_TOO_LARGE"},
		{name: "stored bytes", setting: "compression.type=gzip", complaint: "attributes 0001"},
		{name: "a hangup", setting: "socket.request.max.bytes=100", complaint: "Kafka NONE, kauri closed"},
		{name: "a known difference", setting: "broker.rack=a", known: excuse("topic", "Rack")},
		{name: "more than is known", setting: "num.partitions=2", known: excuse("topic", "Rack"), complaint: "Partitions[1]"},
		{name: "another outcome", setting: "message.max.bytes=10", known: excuse("write", ""), complaint: "MESSAGE_TOO_LARGE"},
		{name: "a difference that has gone", setting: "num.partitions=1", known: excuse("topic", ""), complaint: "no longer differs"},
		{name: "a step that has gone", setting: "num.partitions=1", known: excuse("other", ""), complaint: "is no step"},
	} {
		t.Run(c.name, func(t *testing.T) {
			name, value, _ := strings.Cut(c.setting, "=")
			complaints := strings.Join(compare(sound, play(t, startKauri(t, brokertest.Setting(name, value)), scenario), c.known), "\n")
			if (complaints == "") != (c.complaint == "") || !strings.Contains(complaints, c.complaint) {
				t.Errorf("want %q, got:\n%s", c.complaint, complaints)
			}
		})
	}
}
