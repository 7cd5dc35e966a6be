package differential

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// A difference is one that is meant. Each of its steps must differ, and only so.
type difference struct {
	reason       string   // as docs/compatibility.md has it
	steps        []string // each as scenario/label
	kafka, kauri string   // the outcomes
	fields       string   // a pattern for the paths that may differ; empty for all
}

func (d difference) covers(path string) bool { return regexp.MustCompile(d.fields).MatchString(path) }

func knownIn(scenario string) map[string]difference {
	byLabel := map[string]difference{}
	for _, d := range known {
		for _, name := range d.steps {
			if label, ok := strings.CutPrefix(name, scenario+"/"); ok {
				byLabel[label] = d
			}
		}
	}
	return byLabel
}

func TestKnownDifferencesAreDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/compatibility.md")
	check(t, err)
	var listed, used int
	for _, d := range known {
		listed += len(d.steps)
		if !strings.Contains(string(page), "| "+d.reason+" |") {
			t.Errorf("docs/compatibility.md lacks: %s", d.reason)
		}
	}
	for _, scenario := range scenarios {
		used += len(knownIn(scenario.name))
	}
	if used != listed {
		t.Errorf("%d step(s) are listed twice, or are of no scenario", listed-used)
	}
}

// newer are the topic settings that came after the Kafka of this test.
const newer = `Configs\["(errors\.deadletterqueue\.group\.enable|max\.decompressed\.message\.bytes|remote\.copy\.lag\.\w+)"\]`

const invalidConfig, invalidRequest = "INVALID_CONFIG", "INVALID_REQUEST"

var known = []difference{
	{
		"Fewer APIs and features are advertised, and `AddPartitionsToTxn` stops at v3.",
		[]string{"versions/all"}, noError, noError,
		`^\.ApiKeys\[(3[489]|4[0189]|57|7[4-9]|8[1-9]|9\d)\]|^\.ApiKeys\[24\]\.MaxVersion|` +
			`Features\["(metadata|kraft|eligible\.leader\.replicas|share|streams)\.version"\]|^\.SupportedFeatures\["(group|transaction)\.version"\](\.MinVersion)?`,
	},
	{"A request that is not advertised closes its connection.", []string{"frames/an API that kauri lacks"}, noError, closed, ""},
	{"A request that is not advertised closes its connection.", []string{"frames/AddPartitionsToTxn between brokers"}, "UNKNOWN_TOPIC_OR_PARTITION", closed, ""},

	{"`Metadata` that creates a topic answers with it at once.", []string{"metadata/auto-creation"}, "UNKNOWN_TOPIC_OR_PARTITION", noError, `^\.Topics`},
	{"The first `FindCoordinator` waits for the internal topic to be made.", []string{"fresh/the first coordinator"}, "COORDINATOR_NOT_AVAILABLE", noError, ""},
	{
		"A topic is described with the settings of Kafka 4.4, and with kauri's default for `min.insync.replicas`.",
		[]string{"create/create, and learn the settings", "create/only validate, and learn the settings", "settings/all"}, noError, noError,
		newer + `|"min\.insync\.replicas"\]\.Source`,
	},
	{
		"A topic may have what Kafka 3.x or a vendor's Kafka takes, such as a `segment.bytes` below 1 MiB.",
		[]string{"create/odd: segment.bytes=1000", "create/odd: message.format.version=3.0", "create/odd: confluent.tier.enable=false"},
		invalidConfig, noError, "ErrorCode",
	},
	{
		"Words in a setting's value may be in either case.",
		[]string{"create/odd: cleanup.policy=Compact", "create/odd: compression.type=GZIP"}, invalidConfig, noError, "ErrorCode",
	},
	{"A wrong value that is too long to quote gets `INVALID_CONFIG`.", []string{"create/the longest string"}, "UNKNOWN_SERVER_ERROR", invalidConfig, "ErrorCode"},
	{"A default among the synonyms is in milliseconds, not hours.", []string{"settings/synonyms"}, noError, noError, `"retention\.ms"\]\.ConfigSynonyms`},
	{"Only topics and brokers have settings.", []string{"settings/a group's"}, noError, invalidRequest, ""},
	{"Of the settings that act, only the defaults for topics can change while a broker runs.", []string{"broker-settings/change a limit"}, noError, invalidRequest, "ErrorCode"},
	{
		"The internal topics cannot be deleted, grown or created in another shape.",
		[]string{"internal/grow", "internal/delete"}, noError, "INVALID_TOPIC_EXCEPTION", "ErrorCode|TopicID",
	},
	{
		"The internal topics cannot be deleted, grown or created in another shape.",
		[]string{"fresh/shape an internal topic"}, noError, noError, "NumPartitions|Configs",
	},
	{"What a request names twice is answered once.", []string{"settings/describe twice", "group-admin/describe twice"}, noError, noError, " again "},
	{
		"What a request names twice is answered once.",
		[]string{"settings/a topic twice", "delete/once by name and once by id"}, invalidRequest, invalidRequest, " again |TopicID",
	},

	{"`Produce` v0 to v2 get an error for each partition.", []string{"produce/too old"}, closed, "UNSUPPORTED_VERSION", ""},
	{
		"A batch with trailing bytes, offsets out of order or a delete horizon is refused.",
		[]string{"batches/bytes after the batch", "batches/offsets out of order", "batches/the delete horizon's flag"}, noError, "INVALID_RECORD", "",
	},
	{
		"A batch that cannot be decompressed gets `INVALID_RECORD`.",
		[]string{"batches/an unknown codec", "batches/a broken gzip stream"}, "UNKNOWN_SERVER_ERROR", "INVALID_RECORD", "ErrorCode",
	},
	{"A negative limit in a `Fetch` counts as 0.", []string{"fetch/a negative limit"}, "UNKNOWN_SERVER_ERROR", noError, ""},
	{"Two batches for one partition in one `Produce` are both stored.", []string{"produce/a partition twice"}, noError, noError, " again "},
	{
		"A retried batch gets no `LogAppendTime` on a `CreateTime` topic.",
		[]string{"idempotence/the last again", "idempotence/the fifth last again", "idempotence/a retry across the wrap", "txn1/write again"},
		noError, noError, "LogAppendTime",
	},
	{"A producer's last time, and so its expiry, goes by the broker's clock.", []string{"idempotence/producers", "txn1/producers"}, noError, noError, "LastTimestamp"},
	{"`Fetch` returns only whole batches.", []string{"fetch/a limit inside a batch"}, noError, noError, "Stub"},
	{"A `Fetch` with a replica id is served as a consumer's.", []string{"fetch/a stranger as a follower"}, "NOT_LEADER_FOR_PARTITION", noError, ""},
	{"A `Fetch` without partitions gets no session.", []string{"sessions/open with nothing"}, noError, noError, "SessionID"},
	{"A lookup by time steps over transaction markers.", []string{"txn1/a marker by its time"}, noError, noError, ""},

	{"Ids have at most 1 KiB.", []string{"classic-refusals/a long group id"}, "MEMBER_ID_REQUIRED", "INVALID_GROUP_ID", ""},
	{"Ids have at most 1 KiB.", []string{"init/a long id"}, noError, invalidRequest, ""},
	{
		"A member that leaves before it has joined starts no rebalance.",
		[]string{"classic-refusals/the group after an invited member has left"}, "REBALANCE_IN_PROGRESS", noError, "",
	},
	{
		"A member that rejoins needs a protocol in common only with the others.",
		[]string{"classic-refusals/the only member changes its protocol"}, "INCONSISTENT_GROUP_PROTOCOL", noError, "",
	},
	{"A group changes its protocol only while it is empty.", []string{"conversion/a live classic group"}, noError, "GROUP_ID_NOT_FOUND", ""},
	{"A group changes its protocol only while it is empty.", []string{"conversion/a live consumer group"}, "MEMBER_ID_REQUIRED", "INCONSISTENT_GROUP_PROTOCOL", ""},
	{
		"A `consumer` member may join with only its subscription, as librdkafka does after it has unsubscribed during a revocation.",
		[]string{"consumer-refusals/only a subscription"}, invalidRequest, noError, "",
	},
	{"A `consumer` member may join again under the id that it has.", []string{"consumer/a joins again under its id"}, "UNRELEASED_INSTANCE_ID", noError, ""},
	{"A `consumer` member may join again under the id that it has.", []string{"consumer/join again under the same id"}, "FENCED_MEMBER_EPOCH", noError, ""},
	{"There is a `roundrobin` assignor.", []string{"consumer-refusals/roundrobin"}, "UNSUPPORTED_ASSIGNOR", noError, ""},

	{"A request waits up to a second for the last transaction's markers.", []string{"init/while a transaction is open"}, "CONCURRENT_TRANSACTIONS", noError, ""},

	{
		"`DescribeQuorum` counts in kauri's own metadata log, and has no voter's times or address.",
		[]string{"quorum/describe"}, noError, noError,
		`^\.Nodes|\.(HighWatermark|LeaderEpoch|LogEndOffset|Last\w+Timestamp|ReplicaDirectoryID)$`,
	},
	{"`DescribeQuorum` for the metadata's topic needs no partition.", []string{"quorum/no partition"}, noError, noError, `\.Partitions`},
	{"`AddRaftVoter` adds any node that has joined and is up.", []string{"quorum/add a voter again"}, "UNSUPPORTED_VERSION", "DUPLICATE_VOTER", "ErrorCode"},
	{"`AddRaftVoter` adds any node that has joined and is up.", []string{"quorum/add an unknown node"}, "UNSUPPORTED_VERSION", "BROKER_NOT_AVAILABLE", "ErrorCode"},
	{"`AddRaftVoter` needs only the node's id.", []string{"quorum/add by the id alone"}, invalidRequest, "DUPLICATE_VOTER", "ErrorCode"},
	{"`UnregisterBroker` refuses a node that is up or has replicas.", []string{"unregister/a node that is up"}, noError, invalidRequest, "ErrorCode"},
}
