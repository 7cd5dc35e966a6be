package broker_test

import (
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/broker"
	"github.com/kauri/kauri/internal/cluster/peer/peertest"
	"github.com/kauri/kauri/internal/kafka/wire/wiretest"
	"github.com/kauri/kauri/internal/testing/slow"
	"github.com/kauri/kauri/record"
	"github.com/kauri/kauri/vfs"
)

const (
	cleanOften = "log.retention.check.interval.ms=10"
	sevenDays  = "604800000"
)

// restartWith restarts the broker with these settings and no others.
func (r *rig) restartWith(pairs ...string) {
	r.t.Helper()
	r.settings = settingsOf(pairs...)
	r.restart()
}

// brokerSetting returns the value that a node goes by.
func (c client) brokerSetting(node int32, name string) string {
	c.t.Helper()
	return *ask[*kmsg.DescribeConfigsResponse](c, &kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: fmt.Sprint(node), ConfigNames: []string{name}},
	}}).Resources[0].Configs[0].Value
}

func tenDaysOld(value string) record.Batch {
	return encode(record.Options{}, record.Record{Value: []byte(value), Timestamp: time.Now().Add(-240 * time.Hour)})
}

// awaitCleaning returns once a topic that keeps seven days has lost an old record,
// so that one which wrongly did the same has had its turn.
func (c client) awaitCleaning(witness string) {
	c.t.Helper()
	c.create(witness, 1, "cleanup.policy=delete", "retention.ms="+sevenDays)
	for round := range int64(3) {
		c.produce(witness, tenDaysOld("expired"))
		eventually(c.t, "the witness is cleaned", func() bool { return c.offset(witness, -2) > round })
	}
}

func TestAStartThatForgetsTheRetentionDeletesNothing(t *testing.T) {
	for _, keeps := range []string{"log.retention.ms=-1", "log.retention.hours=1000", "log.cleanup.policy="} {
		r := startRigWithTopic(t, cleanOften, keeps)
		r.produce("t", tenDaysOld("kept"))
		r.restartWith(cleanOften)
		r.awaitCleaning("witness")
		same(t, "the records after "+keeps, r.values("t"), []string{"0=kept"})

		r.restartWith(cleanOften, "log.retention.hours=24", "log.cleanup.policy=compact,delete")
		eventually(t, "an edit acts", func() bool { return r.offset("t", -2) == 1 })
	}
}

func TestEveryDefaultThatDeletesOutlivesItsFlag(t *testing.T) {
	given := []string{
		"log.cleanup.policy=compact", "log.retention.ms=-1", "log.retention.bytes=5000000000", "log.cleaner.delete.retention.ms=999999999",
		"log.cleaner.min.compaction.lag.ms=1000", "log.cleaner.max.compaction.lag.ms=2000", "log.message.timestamp.type=LogAppendTime",
		"min.insync.replicas=3", "delete.topic.enable=false", "offsets.retention.minutes=525600",
		"transactional.id.expiration.ms=999999999", "producer.id.expiration.ms=999999999",
	}
	r := startRigWithTopic(t, given...)
	r.settings = nil
	r.cutPower()
	for name, value := range settingsOf(given...) {
		same(t, name, r.brokerSetting(1, name), value)
	}
	wantCode(t, "a deletion", r.deleteTopic("t"), kerr.TopicDeletionDisabled)
}

func TestRepeatingAFlagDoesNotUndoAnAlteredDefault(t *testing.T) {
	r := startRig(t, "log.retention.hours=1", "message.max.bytes=5000")
	r.set("", "log.retention.ms=-1", "message.max.bytes=6000")
	r.restartWith("log.retention.minutes=60", "message.max.bytes=5000")
	same(t, "after the same value in another unit", r.brokerSetting(1, "log.retention.ms"), "-1")
	r.log.want(t, "--add-config 'log.retention.ms=3600000'")
	r.log.want(t, "--add-config 'message.max.bytes=5000'")
	r.restartWith("log.retention.hours=2")
	same(t, "after an edit", r.brokerSetting(1, "log.retention.ms"), "7200000")
}

func TestKafkasStockRetentionDoesNotUndoAnAlteredDefault(t *testing.T) {
	r := startRig(t)
	r.set("", "log.retention.ms=-1")
	r.restartWith("log.retention.hours=168")
	same(t, "the retention", r.brokerSetting(1, "log.retention.ms"), "-1")
}

func TestOnlyAnEditShortensTheRetention(t *testing.T) {
	const ms, hours, forever, day = "log.retention.ms=", "log.retention.hours=", "-1", "86400000"
	type start struct{ flags, file, want string }
	for name, starts := range map[string][]start{
		"a forgotten flag uncovers the file's value": {
			{hours + "-1", hours + "24", forever}, {"", hours + "24", forever}, {"", hours + "48", forever}, {"", hours + "12", "43200000"},
		},
		"or another name's":                     {{ms + "-1 " + hours + "24", "", forever}, {hours + "24", "", forever}},
		"also after the file was forgotten":     {{ms + "-1", hours + "24", forever}, {ms + "-1", "", forever}, {"", hours + "24", forever}},
		"or was edited under the flag":          {{ms + "-1", hours + "24", forever}, {ms + "-1", hours + "48", forever}, {"", hours + "48", forever}},
		"the flag can give the file's value":    {{ms + "-1", hours + "24", forever}, {hours + "24", hours + "24", day}},
		"a file that keeps more acts":           {{hours + "24", hours + "-1", day}, {"", hours + "-1", forever}, {hours + "24", hours + "-1", day}},
		"Kafka's stock file is put in place":    {{ms + "-1", "", forever}, {"", hours + "168", forever}, {hours + "168", "", sevenDays}},
		"or overwrites one's own":               {{"", hours + "-1", forever}, {"", hours + "168", forever}, {hours + "168", hours + "168", sevenDays}},
		"a first file meets the built-in value": {{"", "", sevenDays}, {"", hours + "24", day}},
		"a new file gives its own value":        {{ms + "-1", "", forever}, {"", hours + "24", day}},
	} {
		disk := vfs.NewMemory()
		for i, s := range starts {
			flags, file := strings.Fields(s.flags), strings.Fields(s.file)
			b, err := broker.Start(broker.Config{
				DataDir: "/data", FS: disk, Listen: "127.0.0.1:0", Settings: settingsOf(append(file, flags...)...),
				Sources: []broker.Source{{Settings: settingsOf(flags...)}, {Name: "file", Settings: settingsOf(file...)}},
			})
			must(t, err)
			got := dial(t, b.Addr()).brokerSetting(1, "log.retention.ms")
			must(t, b.Close())
			same(t, fmt.Sprint(name, ", at start ", i+1), got, s.want)
		}
	}
}

func TestAFileThatTheNodeNeverGaveDoesNotUndoAChosenRetention(t *testing.T) {
	r := startRig(t)
	r.set("", "log.retention.ms=-1")
	must(t, r.broker.Close())
	config := r.config()
	for _, step := range []struct{ hours, want string }{{"24", "-1"}, {"24", "-1"}, {"1", "3600000"}} {
		config.Settings = settingsOf("log.retention.hours=" + step.hours)
		config.Sources = []broker.Source{{Name: "file", Settings: config.Settings}}
		b, err := broker.Start(config)
		must(t, err)
		got := dial(t, b.Addr()).brokerSetting(1, "log.retention.ms")
		must(t, b.Close())
		same(t, "the retention with "+step.hours+" hours in the file", got, step.want)
	}
}

func TestAStartThatFailsShortensNoRetention(t *testing.T) {
	r := startRigWithTopic(t, cleanOften, "log.retention.ms=-1")
	r.produce("t", tenDaysOld("kept"))
	must(t, r.broker.Close())
	config := r.config()
	config.Settings, config.Topics = settingsOf(cleanOften, "log.retention.hours=1"), []broker.Topic{{Name: "no such name"}}
	if tryStart(t, config) == nil {
		t.Fatal("the start did not fail")
	}
	r.restartWith(cleanOften)
	r.awaitCleaning("witness")
	same(t, "the records", r.values("t"), []string{"0=kept"})
}

func TestTheLogSaysWhatAStartKeepsLessOf(t *testing.T) {
	r := startRig(t, "log.retention.ms=-1")
	r.restartWith("log.retention.ms=1000", "log.retention.hours=-1")
	r.log.want(t, `keep less" setting=log.retention.ms was=-1 now=1000`)
	r.log.want(t, "setting=log.retention.hours overruled_by=log.retention.ms")
}

func TestAGrownNodeKeepsItsRecordsOnEveryReplica(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	first := peertest.FreeAddress(t)
	f := &fleet{t: t, brokers: make([]*broker.Broker, 3)}
	for id, given := range []string{"log.retention.ms=-1", "log.retention.hours=168", "log.retention.ms=1"} {
		f.configs = append(f.configs, broker.Config{
			DataDir: "/data", FS: vfs.NewMemory(), NodeID: id + 1, Listen: "127.0.0.1:0", Join: first,
			Settings: settingsOf(cleanOften, given), Logger: slog.New(slog.NewTextHandler(&f.log, nil)),
		})
	}
	t.Cleanup(func() { f.stop(1, 2, 3) })
	f.configs[0].Join = ""
	f.start(1)
	f.at(1).create("t", 1)
	f.at(1).produce("t", tenDaysOld("kept"))
	f.stop(1)

	f.configs[0].Controllers, f.configs[0].Settings = "1@"+first, settingsOf(cleanOften)
	f.start(1)
	f.start(2, 3)
	move := &kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
		{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: []int32{1, 2, 3}}}},
	}}
	wantCode(t, "the move", ask[*kmsg.AlterPartitionAssignmentsResponse](f.at(1), move).Topics[0].Partitions[0].ErrorCode, nil)
	f.awaitInSync(1, 3)
	f.stop(2, 3)
	f.start(2, 3)
	for id := int32(1); id <= 3; id++ {
		same(t, fmt.Sprint("the retention of node ", id), f.at(id).brokerSetting(id, "log.retention.ms"), "-1")
		same(t, fmt.Sprint("the records of node ", id), f.stored(id, "t-0"), []string{"kept"})
	}
	f.log.want(t, "--add-config 'log.retention.ms=1'") // a given value that does not act
}

func TestOneBrokersOverrideCannotMakeItsReplicasDiffer(t *testing.T) {
	f := startFleet(t)
	override := func(id int32, value string) {
		t.Helper()
		wantCode(t, "alter", f.at(id).tryAlter(brokerKind, fmt.Sprint(id), kmsg.IncrementalAlterConfigOpSet, "log.retention.ms="+value), nil)
	}
	wantEverywhere := func(value string) {
		t.Helper()
		for id := int32(1); id <= 3; id++ {
			same(t, fmt.Sprint("the retention of node ", id), f.at(id).brokerSetting(id, "log.retention.ms"), value)
		}
	}
	override(1, "1000")
	wantEverywhere(sevenDays)
	override(2, "-1")
	wantEverywhere("-1")
	override(2, "2000")
	override(3, "1000")
	wantEverywhere("2000")
}

// It may have missed a change that makes the cluster keep more.
func TestANodeThatIsCutOffDeletesNothing(t *testing.T) {
	const session = time.Second
	f := startFleet(t, cleanOften)
	c := f.at(1)
	wantCode(t, "create", c.createOn("t", []int32{1}), nil)
	f.isolate(1)
	// If it was the controller, it has vouched for its own metadata until it stepped down.
	eventually(t, "it knows of no controller", func() bool { return quorumOf(f.at(1)).LeaderID == -1 })
	time.Sleep(session)
	c.produce("t", tenDaysOld("kept"))
	time.Sleep(200 * time.Millisecond) // twenty checks
	same(t, "the start offset", c.offset("t", -2), 0)
	f.network.Mend()
	eventually(t, "it deletes once it is back", func() bool { return c.list("t", -2).Offset == 1 })
}

// with returns a node's configuration with more settings.
func (f *fleet) with(id int32, pairs ...string) broker.Config {
	config := f.configs[id-1]
	config.Settings = maps.Clone(config.Settings)
	maps.Copy(config.Settings, settingsOf(pairs...))
	return config
}

func TestAlterationsAtTheSameMomentAllTakeEffect(t *testing.T) {
	r := startRigWithTopic(t)
	names := []string{"retention.ms", "segment.ms", "delete.retention.ms", "max.message.bytes", "retention.bytes"}
	var clients []client
	var request kmsg.Request
	for _, name := range names {
		request = alteration(topicKind, "t", kmsg.IncrementalAlterConfigOpSet, name+"=5000")
		clients = append(clients, dial(t, r.broker.Addr()))
		clients[len(clients)-1].Send(request)
	}
	for i, c := range clients {
		wantCode(t, names[i], wiretest.Receive[*kmsg.IncrementalAlterConfigsResponse](c.Client, request).Resources[0].ErrorCode, nil)
	}
}

func TestTheExpiryOfOffsetsOutlivesItsFlagAndCanBeAltered(t *testing.T) {
	// Its offset was committed when the release was made, so a minute has passed.
	dir := copyFixture(t, "v1")
	config := broker.Config{DataDir: dir, Listen: "127.0.0.1:0", Settings: settingsOf("offsets.retention.minutes=99999999")}
	must(t, tryStart(t, config))
	config.Settings = settingsOf("offsets.retention.check.interval.ms=5")
	c := startAndDial(t, config)
	same(t, "the offset", c.committedOffset("g", true).Offset, 2)
	same(t, "its retention", c.brokerSetting(1, "offsets.retention.minutes"), "99999999")
	c.set("", "offsets.retention.minutes=1")
	eventually(t, "the offset expires", func() bool { return c.committedOffset("g", true).Offset == -1 })
}
