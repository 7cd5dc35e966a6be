package settings

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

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

func names(brokerNames ...string) []string { return brokerNames }

var topicTable = []definition[Topic]{
	{CleanupPolicy, "delete", "Which of delete and compact apply to old records.",
		listOf(choice(addCleanupPolicy, "delete", "compact")), names("log.cleanup.policy")},
	{"retention.ms", "604800000", "A segment is deleted once its newest record is this old; -1 is never.",
		millis(-1, func(t *Topic) *time.Duration { return &t.RetentionAge }),
		names("log.retention.ms", "log.retention.minutes", "log.retention.hours")},
	{"retention.bytes", "-1", "A segment is deleted if the partition is this large without it; -1 is never.",
		long(math.MinInt64, func(t *Topic) *int64 { return &t.RetentionBytes }), names("log.retention.bytes")},
	{"segment.bytes", "1073741824", "The size at which a new segment starts. A larger batch is refused.",
		integer(leastSegmentBytes, func(t *Topic) *int { return &t.SegmentBytes }), names("log.segment.bytes")},
	{"segment.ms", "604800000", "A record this much newer than a segment's first starts a new one.",
		millis(1, func(t *Topic) *time.Duration { return &t.SegmentAge }), names("log.roll.ms", "log.roll.hours")},
	{"delete.retention.ms", "86400000", "How long compaction keeps a tombstone.",
		millis(0, func(t *Topic) *time.Duration { return &t.TombstoneAge }), names("log.cleaner.delete.retention.ms")},
	{"min.compaction.lag.ms", "0", "A record younger than this is not compacted.",
		millis(0, func(t *Topic) *time.Duration { return &t.MinLag }), names("log.cleaner.min.compaction.lag.ms")},
	{"max.compaction.lag.ms", maxLong, "A record this old is compacted, whatever the dirty ratio.",
		millis(1, func(t *Topic) *time.Duration { return &t.MaxLag }), names("log.cleaner.max.compaction.lag.ms")},
	{"min.cleanable.dirty.ratio", "0.5", "The share of uncompacted bytes at which compaction runs.",
		double(0, 1, func(t *Topic) *float64 { return &t.DirtyRatio }), names("log.cleaner.min.cleanable.ratio")},
	{"max.message.bytes", "1048588", "The largest batch, as stored; at most 64 MiB take effect.",
		integer(0, func(t *Topic) *int { return &t.MaxMessageBytes }), names("message.max.bytes")},
	{"max.decompressed.message.bytes", "2147483639", "The largest record in a compressed batch, once decompressed. It bounds only what is produced.",
		bounded(1, 2147483639, func(t *Topic) *int { return &t.MaxRecordBytes }), names("max.decompressed.message.bytes")},
	{"compression.type", "producer", "The codec that batches are stored with; producer keeps theirs.",
		choice(func(t *Topic, picked int) { t.Recompress, t.Codec = picked > 0, record.Codec(max(picked-1, 0)) },
			"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), names("compression.type")},
	{"message.timestamp.type", "CreateTime", "CreateTime keeps the producer's times; LogAppendTime uses the broker's.",
		choice(func(t *Topic, picked int) { t.LogAppendTime = picked == 1 }, "CreateTime", "LogAppendTime"),
		names("log.message.timestamp.type")},
	{"message.timestamp.before.max.ms", maxLong, "A record dated this far in the past is refused.",
		millis(0, func(t *Topic) *time.Duration { return &t.MaxPast }), names("log.message.timestamp.before.max.ms")},
	{"message.timestamp.after.max.ms", "3600000", "A record dated this far in the future is refused.",
		millis(0, func(t *Topic) *time.Duration { return &t.MaxFuture }), names("log.message.timestamp.after.max.ms")},
	{timestampDifference, maxLong, "Kafka 3.x's name for both of those. It stands for each that is not set.",
		millis(0, func(t *Topic) *time.Duration { return &t.maxDifference }), names("log." + timestampDifference)},
	{topicNoSync, "false", "Acknowledges records before they are synced, as Kafka does. Kafka has no such setting.",
		boolean(func(t *Topic) *bool { return &t.NoSync }), names(NoSync)},
	{"flush.messages", maxLong, "Under no.sync, the append that leaves this many records unsynced waits for a sync.",
		long(1, func(t *Topic) *int64 { return &t.FlushMessages }), names("log.flush.interval.messages")},
	{"flush.ms", maxLong, "Under no.sync, the longest that a record stays unsynced.",
		millis(0, func(t *Topic) *time.Duration { return &t.FlushInterval }), names("log.flush.interval.ms", "log.flush.scheduler.interval.ms")},
	{"min.insync.replicas", "2", "With fewer in-sync replicas, acks=all is refused; never more than the topic has.",
		integer(1, func(t *Topic) *int { return &t.MinInSync }), names("min.insync.replicas")},
	{"unclean.leader.election.enable", "false", "Lets a replica that is out of sync lead, and so lose records.",
		boolean(func(t *Topic) *bool { return &t.UncleanElection }), names("unclean.leader.election.enable")},
}

func addCleanupPolicy(t *Topic, picked int) {
	t.Delete, t.Compact = t.Delete || picked == 0, t.Compact || picked == 1
}

// ResolveTopic checks a topic's own settings, and reads them with a broker's as the defaults.
func ResolveTopic(own Values, broker Layers) (Topic, error) {
	if err := checkTopicNames(own); err != nil {
		return Topic{}, err
	}
	t, err := resolve(topicTable, own, broker)
	if err == nil && t.MinLag > t.MaxLag {
		err = errors.New("min.compaction.lag.ms cannot be above max.compaction.lag.ms")
	}
	if isSetForTopic(timestampDifference, own, broker) {
		if !isSetForTopic("message.timestamp.before.max.ms", own, broker) {
			t.MaxPast = t.maxDifference
		}
		if !isSetForTopic("message.timestamp.after.max.ms", own, broker) {
			t.MaxFuture = t.maxDifference
		}
	}
	return t, err
}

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
		if found.vendors {
			foreign++
		}
	}
	if foreign > maxForeignSettings {
		return errManyForeignSettings
	}
	return nil
}

// isSetForTopic reports whether a topic, or its broker as a default, has a value for a setting.
func isSetForTopic(name string, own Values, broker Layers) bool {
	hasDefault := func(layer Layer) bool { return hasAny(layer.Values, topicNames[name].brokerName) }
	return hasAny(own, name) || slices.ContainsFunc(broker, hasDefault)
}

// SyncsEach reports whether every append waits for the disk.
func (t *Topic) SyncsEach() bool { return !t.NoSync || t.FlushMessages == 1 || t.FlushInterval == 0 }
