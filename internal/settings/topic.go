package settings

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/record"
)

// Topic is the settings in force for a topic.
type Topic struct {
	Delete, Compact bool
	RetentionAge    time.Duration
	RetentionBytes  int64 // below 0 for no limit
	SegmentBytes    int
	SegmentAge      time.Duration

	TombstoneAge   time.Duration // delete.retention.ms
	MinLag, MaxLag time.Duration // of compaction
	DirtyRatio     float64

	MaxMessageBytes int
	MaxRecordBytes  int  // of one record in a compressed batch
	Recompress      bool // with Codec, whatever the producer chose
	Codec           record.Codec
	LogAppendTime   bool
	MaxPast         time.Duration // message.timestamp.before.max.ms
	MaxFuture       time.Duration // message.timestamp.after.max.ms
	maxDifference   time.Duration

	NoSync        bool // FlushMessages and FlushInterval then bound what is unsynced
	FlushMessages int64
	FlushInterval time.Duration

	MinInSync       int
	UncleanElection bool
}

// CleanupPolicy is the topic setting that says whether old records are deleted, compacted or both.
const CleanupPolicy = "cleanup.policy"

// NoSync is the broker's setting that acknowledges records before they are synced.
// topicNoSync is its name on a topic.
const (
	NoSync      = "log.no.sync"
	topicNoSync = "no.sync"
)

// timestampDifference is how Kafka 3.x bounded a record's time in both directions at once.
const timestampDifference = "message.timestamp.difference.max.ms"

// leastSegmentBytes is the bound of Kafka 3.x, whose topics a mirror must be able to create.
const leastSegmentBytes = 14

func topicSetting(name, fallback string, f field, doc string, brokerNames ...string) definition {
	return definition{name, fallback, f, doc, brokerNames, dynamic}
}

// table returns the settings of a topic that act, with fields that read into t.
func (t *Topic) table() []definition {
	return []definition{
		topicSetting(CleanupPolicy, "delete", field{kmsg.ConfigTypeList, t.setCleanupPolicy},
			"Which of delete and compact apply to old records.", "log.cleanup.policy"),
		topicSetting("retention.ms", "604800000", millis(&t.RetentionAge, -1),
			"A segment is deleted once its newest record is this old; -1 is never.", "log.retention.ms", "log.retention.minutes", "log.retention.hours"),
		topicSetting("retention.bytes", "-1", long(&t.RetentionBytes, math.MinInt64),
			"A segment is deleted if the partition is this large without it; -1 is never.", "log.retention.bytes"),
		topicSetting("segment.bytes", "1073741824", integer(&t.SegmentBytes, leastSegmentBytes),
			"The size at which a new segment starts. A larger batch is refused.", "log.segment.bytes"),
		topicSetting("segment.ms", "604800000", millis(&t.SegmentAge, 1),
			"A record this much newer than a segment's first starts a new one.", "log.roll.ms", "log.roll.hours"),
		topicSetting("delete.retention.ms", "86400000", millis(&t.TombstoneAge, 0),
			"How long compaction keeps a tombstone.", "log.cleaner.delete.retention.ms"),
		topicSetting("min.compaction.lag.ms", "0", millis(&t.MinLag, 0), "A record younger than this is not compacted.", "log.cleaner.min.compaction.lag.ms"),
		topicSetting("max.compaction.lag.ms", maxLong, millis(&t.MaxLag, 1),
			"A record this old is compacted, whatever the dirty ratio.", "log.cleaner.max.compaction.lag.ms"),
		topicSetting("min.cleanable.dirty.ratio", "0.5", double(&t.DirtyRatio, 0, 1),
			"The share of uncompacted bytes at which compaction runs.", "log.cleaner.min.cleanable.ratio"),
		topicSetting("max.message.bytes", "1048588", integer(&t.MaxMessageBytes, 0),
			"The largest batch, as stored; at most 64 MiB take effect.", "message.max.bytes"),
		topicSetting("max.decompressed.message.bytes", "2147483639", bounded(&t.MaxRecordBytes, 1, 2147483639),
			"The largest record in a compressed batch, once decompressed. It bounds only what is produced.", "max.decompressed.message.bytes"),
		topicSetting("compression.type", "producer", field{kmsg.ConfigTypeString, t.setCompression},
			"The codec that batches are stored with; producer keeps theirs.", "compression.type"),
		topicSetting("message.timestamp.type", "CreateTime", choice(&t.LogAppendTime, []string{"CreateTime", "LogAppendTime"}, false, true),
			"CreateTime keeps the producer's times; LogAppendTime uses the broker's.", "log.message.timestamp.type"),
		topicSetting("message.timestamp.before.max.ms", maxLong, millis(&t.MaxPast, 0),
			"A record dated this far in the past is refused.", "log.message.timestamp.before.max.ms"),
		topicSetting("message.timestamp.after.max.ms", "3600000", millis(&t.MaxFuture, 0),
			"A record dated this far in the future is refused.", "log.message.timestamp.after.max.ms"),
		topicSetting(timestampDifference, maxLong, millis(&t.maxDifference, 0),
			"Kafka 3.x's name for both of those. It stands for each that is not set.", "log."+timestampDifference),
		topicSetting(topicNoSync, "false", boolean(&t.NoSync),
			"Acknowledges records before they are synced, as Kafka does. Kafka has no such setting.", NoSync),
		topicSetting("flush.messages", maxLong, long(&t.FlushMessages, 1),
			"Under no.sync, the append that leaves this many records unsynced waits for a sync.", "log.flush.interval.messages"),
		topicSetting("flush.ms", maxLong, millis(&t.FlushInterval, 0),
			"Under no.sync, the longest that a record stays unsynced.", "log.flush.interval.ms", "log.flush.scheduler.interval.ms"),
		topicSetting("min.insync.replicas", "2", integer(&t.MinInSync, 1),
			"With fewer in-sync replicas, acks=all is refused; never more than the topic has.", "min.insync.replicas"),
		topicSetting("unclean.leader.election.enable", "false", boolean(&t.UncleanElection),
			"Lets a replica that is out of sync lead, and so lose records.", "unclean.leader.election.enable"),
	}
}

func (t *Topic) setCleanupPolicy(text string) error {
	policies, err := pickEach(SplitList(text), "delete", "compact")
	t.Delete, t.Compact = slices.Contains(policies, "delete"), slices.Contains(policies, "compact")
	return err
}

func (t *Topic) setCompression(text string) error {
	picked, err := pick(text, "producer", "uncompressed", "gzip", "snappy", "lz4", "zstd")
	t.Recompress, t.Codec = picked > 0, record.Codec(max(picked-1, 0))
	return err
}

// ResolveTopic checks a topic's own settings, and reads them with a broker's as the defaults.
func ResolveTopic(own Values, broker Layers) (Topic, error) {
	if err := checkTopicNames(own); err != nil {
		return Topic{}, err
	}
	r := topicReaders.Get().(*topicReader)
	defer topicReaders.Put(r)
	*r.into = Topic{}
	err := resolve(r.table, own, broker)
	t := *r.into
	if err == nil && t.MinLag > t.MaxLag {
		err = errors.New("min.compaction.lag.ms cannot be above max.compaction.lag.ms")
	}
	isSet := func(name string) bool {
		return topicNames[name].origins(own, broker)[0].Source != kmsg.ConfigSourceDefaultConfig
	}
	if isSet(timestampDifference) {
		if !isSet("message.timestamp.before.max.ms") {
			t.MaxPast = t.maxDifference
		}
		if !isSet("message.timestamp.after.max.ms") {
			t.MaxFuture = t.maxDifference
		}
	}
	return t, err
}

// A topicReader is a table with the Topic that it reads into. Readers are pooled, because
// making a table costs more than reading it, and a failover resolves every topic.
type topicReader struct {
	into  *Topic
	table []definition
}

var topicReaders = sync.Pool{New: func() any {
	t := new(Topic)
	return &topicReader{t, t.table()}
}}

// maxForeignSettings bounds how many settings that are known only by a prefix one topic or
// broker may have, since there is no end to such names and each is stored in the metadata.
const maxForeignSettings = 200

var errManyForeignSettings = fmt.Errorf("at most %d settings of vendors, plug-ins and listeners can be stored together", maxForeignSettings)

// checkTopicNames checks the names in own, and the values of the inert settings.
func checkTopicNames(own Values) error {
	foreign := 0
	for _, name := range slices.Sorted(maps.Keys(own)) {
		found, known := lookUpTopic(name)
		if !known {
			return unknownToTopics(name)
		}
		if err := found.check(name, own[name]); err != nil {
			return err
		}
		if found.is(vendors) {
			foreign++
		}
	}
	if foreign > maxForeignSettings {
		return errManyForeignSettings
	}
	return nil
}

// SyncsEach reports whether every append waits for the disk.
func (t *Topic) SyncsEach() bool { return !t.NoSync || t.FlushMessages == 1 || t.FlushInterval == 0 }
