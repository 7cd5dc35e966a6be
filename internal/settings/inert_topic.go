package settings

const (
	whyLevels   = "A batch that the broker compresses gets its codec's usual level."
	whyIndexes  = "Indexes have Kafka's usual spacing, and grow as they are needed."
	whyTiering  = "Every record stays on the local disk until retention deletes it."
	whyThrottle = "It only picks the replicas for a throttle's rate, and there are no throttles."
	whyFormat   = "Batches are always stored and served in Kafka's current format."
)

// inertTopicTable has every topic setting of Kafka 3.0 to 4.4 that does not act here.
// After each row come the reason, and the names of the broker's default for it.
var inertTopicTable = []definition{
	newInert(inertRow{"compression.gzip.level", "-1", orMinusOne(intWithin(1, 9)), dynamic}, whyLevels, "compression.gzip.level"),
	newInert(inertRow{"compression.lz4.level", "9", intWithin(1, 17), dynamic}, whyLevels, "compression.lz4.level"),
	newInert(inertRow{"compression.zstd.level", "3", intWithin(-131072, 22), dynamic}, whyLevels, "compression.zstd.level"),

	newInert(inertRow{"index.interval.bytes", "4096", intFrom(0), dynamic}, whyIndexes, "log.index.interval.bytes"),
	newInert(inertRow{"segment.index.bytes", "10485760", intFrom(4), dynamic}, whyIndexes, "log.index.size.max.bytes"),
	newInert(inertRow{"segment.jitter.ms", "0", longFrom(0), dynamic},
		"A new segment starts at segment.ms exactly.", "log.roll.jitter.ms", "log.roll.jitter.hours"),
	newInert(inertRow{"internal.segment.bytes", "", anyInt, unlisted}, "segment.bytes alone sizes segments, and may be as small."),
	newInert(inertRow{"preallocate", "false", anyBoolean, dynamic}, "A log takes its space shortly before it writes.", "log.preallocate"),
	newInert(inertRow{"file.delete.delay.ms", "60000", longFrom(0), dynamic},
		"A deleted segment's space is freed once nobody reads it.", "log.segment.delete.delay.ms"),

	newInert(inertRow{"leader.replication.throttled.replicas", "", replicaList, atStart}, whyThrottle),
	newInert(inertRow{"follower.replication.throttled.replicas", "", replicaList, atStart}, whyThrottle),

	newInert(inertRow{"remote.storage.enable", "false", anyBoolean, atStart}, whyTiering),
	newInert(inertRow{"remote.log.copy.disable", "false", anyBoolean, atStart}, whyTiering),
	newInert(inertRow{"remote.log.delete.on.disable", "false", anyBoolean, atStart}, whyTiering),
	newInert(inertRow{"remote.copy.lag.bytes", "-1", longFrom(-1), dynamic}, whyTiering, "log.remote.copy.lag.bytes"),
	newInert(inertRow{"remote.copy.lag.ms", "0", longFrom(-1), dynamic}, whyTiering, "log.remote.copy.lag.ms"),
	newInert(inertRow{"local.retention.bytes", "-2", longFrom(-2), dynamic}, whyTiering, "log.local.retention.bytes"),
	newInert(inertRow{"local.retention.ms", "-2", longFrom(-2), dynamic}, whyTiering, "log.local.retention.ms"),

	newInert(inertRow{"errors.deadletterqueue.group.enable", "false", anyBoolean, atStart}, "There are no share groups to write dead letters."),
	newInert(inertRow{"message.format.version", "3.0-IV1", kafkaVersion, unlisted}, whyFormat, "log.message.format.version"),
	newInert(inertRow{"message.downconversion.enable", "true", anyBoolean, dynamic | unlisted}, whyFormat, "log.message.downconversion.enable"),
}
