package settings

import (
	"slices"
	"strings"
)

// version1Names are the only settings that a node of the metadata's version 1
// accepts in it: each topic's setting, and beside it the broker's default for it.
// The list describes a released program, so it never changes.
var version1Names = []string{
	"cleanup.policy", "log.cleanup.policy",
	"retention.ms", "log.retention.ms",
	"retention.bytes", "log.retention.bytes",
	"segment.bytes", "log.segment.bytes",
	"segment.ms", "log.roll.ms",
	"delete.retention.ms", "log.cleaner.delete.retention.ms",
	"min.compaction.lag.ms", "log.cleaner.min.compaction.lag.ms",
	"max.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms",
	"min.cleanable.dirty.ratio", "log.cleaner.min.cleanable.ratio",
	"max.message.bytes", "message.max.bytes",
	"compression.type",
	"message.timestamp.type", "log.message.timestamp.type",
	"message.timestamp.before.max.ms", "log.message.timestamp.before.max.ms",
	"message.timestamp.after.max.ms", "log.message.timestamp.after.max.ms",
	"flush.messages", "log.flush.interval.messages",
	"flush.ms", "log.flush.interval.ms",
	"min.insync.replicas",
	"unclean.leader.election.enable",
}

// FitsVersion1 reports whether a node of the metadata's version 1 accepts a topic's setting
// or a broker's dynamic setting. Such a node disregards all the settings of a topic that has
// any other name, or segments smaller than 1 MiB.
func FitsVersion1(name, value string) bool {
	const leastSegmentBytes = 1 << 20
	isSegmentSize := name == "segment.bytes" || name == "log.segment.bytes"
	return slices.Contains(version1Names, name) && (!isSegmentSize || checkedNumber(strings.TrimSpace(value)) >= leastSegmentBytes)
}
