package settings

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A ClusterDefault is a broker's setting that decides what is deleted. Its value
// is stored in the cluster's metadata, so that a start which forgets it, or a node
// which was never given it, deletes nothing that the others keep.
type ClusterDefault struct {
	Name string
	// KeepsAsMuch reports whether the value a keeps all that b does. It can be false both ways.
	KeepsAsMuch func(a, b string) bool
}

// ClusterDefaults lists them all. unclean.leader.election.enable is left out on purpose: its
// built-in default is the safe value, and must return once an emergency's flag is dropped.
var ClusterDefaults = []ClusterDefault{
	{"log.cleanup.policy", cleansNoMore},
	{"log.retention.ms", isNoLower},
	{"log.retention.bytes", isNoLower},
	{"log.cleaner.delete.retention.ms", isNoLower},
	{"log.cleaner.min.compaction.lag.ms", isNoLower},
	{"log.cleaner.max.compaction.lag.ms", isNoLower},
	// A record's age follows its timestamp, which under CreateTime may be old on arrival.
	{"log.message.timestamp.type", prefers("LogAppendTime")},
	{"min.insync.replicas", isNoLower},
	{"delete.topic.enable", prefers("false")},
	{"offsets.retention.minutes", isNoLower},
	{"transactional.id.expiration.ms", isNoLower},
	{"producer.id.expiration.ms", isNoLower},
}

// IsClusterDefault reports whether a setting's main name is among the [ClusterDefaults].
func IsClusterDefault(name string) bool {
	return slices.ContainsFunc(ClusterDefaults, func(d ClusterDefault) bool { return d.Name == name })
}

// Same reports whether two values mean the same, however they are spelled.
func (d ClusterDefault) Same(a, b string) bool { return d.KeepsAsMuch(a, b) && d.KeepsAsMuch(b, a) }

// IsBuiltIn reports whether a value means the same as the [BuiltInDefault].
func (d ClusterDefault) IsBuiltIn(value string) bool { return d.Same(value, BuiltInDefault(d.Name)) }

// KeepsMost returns a value that keeps all that any of the values does. values must not be empty.
func (d ClusterDefault) KeepsMost(values ...string) string {
	most := values[0]
	for _, value := range values[1:] {
		switch {
		case d.KeepsAsMuch(most, value):
		case d.KeepsAsMuch(value, most):
			most = value
		default:
			most = "" // only the policies delete and compact have no order, and the empty policy does neither
		}
	}
	return most
}

func isNoLower(a, b string) bool { return limitOf(a) >= limitOf(b) }

// limitOf reads a number that has been checked. A negative number stands for no limit.
func limitOf(value string) int64 {
	n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
	if err != nil || n < 0 {
		return math.MaxInt64
	}
	return n
}

// cleansNoMore reports whether the cleanup policy a does nothing that b does not.
func cleansNoMore(a, b string) bool {
	allowed := SplitList(strings.ToLower(b))
	return !slices.ContainsFunc(SplitList(strings.ToLower(a)), func(policy string) bool { return !slices.Contains(allowed, policy) })
}

// prefers orders a setting that has two values, of which safer keeps more.
func prefers(safer string) func(a, b string) bool {
	isSafer := func(value string) bool { return strings.EqualFold(strings.TrimSpace(value), safer) }
	return func(a, b string) bool { return isSafer(a) || !isSafer(b) }
}

// BuiltInDefault returns the value that a broker's setting has if nobody sets it.
func BuiltInDefault(name string) string { return brokerNames[name].fallback }

// WithStored returns a start's settings as they act in a cluster that has stored
// some. For the [ClusterDefaults] only the stored values count. Any other stored
// setting came with an import, and acts unless the start gives its own value.
func WithStored(static, stored Values) Values {
	merged := Values{}
	maps.Copy(merged, static)
	for _, d := range DescribeBroker(Layers{{kmsg.ConfigSourceStaticBrokerConfig, static}}) {
		if IsClusterDefault(d.Name) {
			for _, spelling := range d.Synonyms {
				delete(merged, spelling.Name)
			}
		} else if d.Source != kmsg.ConfigSourceDefaultConfig {
			continue
		}
		if value, ok := stored[d.Name]; ok {
			merged[d.Name] = value
		}
	}
	return merged
}

// A Mention is one place where a start gives one of the [ClusterDefaults].
type Mention struct {
	// Source is the name of a [Source], or empty for a value that was given directly.
	Source string `json:"source,omitempty"`
	Name   string `json:"name"`
	// Value is in the unit of the setting's main name.
	Value string `json:"value"`
}

// IsTyped reports whether the value was given directly, as with --set, and not by a file or a variable.
func (m Mention) IsTyped() bool { return m.Source == "" }

// Given has a start's mentions of the [ClusterDefaults], by their main names. The first mention
// of each wins. The others are kept so that a later start which merely leaves out the winner can
// be told from one that edits the value.
type Given map[string][]Mention

// GivenDefaults finds the [ClusterDefaults] in a start's settings. sources are what static was
// merged from, the strongest first. Without them, every value counts as given directly.
func GivenDefaults(static Values, sources []Source) Given {
	given := Given{}
	for _, d := range ClusterDefaults {
		for _, name := range brokerNames[d.Name].brokerNames {
			if value, gives := static[name]; gives {
				given[d.Name] = append(given[d.Name], d.mentions(name, value, sources)...)
			}
		}
	}
	return given
}

// mentions lists the sources that give one name, and first the one whose value was merged.
func (d ClusterDefault) mentions(name, merged string, sources []Source) []Mention {
	found := []Mention{{Name: name, Value: inUnitOf(d.Name, Origin{Name: name, Value: merged})}}
	attributed := false
	for _, source := range sources {
		value, gives := source.Values[name]
		switch {
		case !gives:
		case value == merged && !attributed:
			found[0].Source, attributed = source.Name, true
		default:
			found = append(found, Mention{Source: source.Name, Name: name, Value: inUnitOf(d.Name, Origin{Name: name, Value: value})})
		}
	}
	return found
}

// Winner returns the value that a start gives a setting, if it gives any.
func (g Given) Winner(name string) (value string, gives bool) {
	if len(g[name]) == 0 {
		return "", false
	}
	return g[name][0].Value, true
}

// Expiry has those of the [ClusterDefaults] that are not defaults for topics. They can change while brokers run.
type Expiry struct {
	Offsets, TransactionalIDs, Producers time.Duration
	DeleteTopics                         bool
	// Paused is [CleaningPaused]. The three times are then [Forever].
	Paused bool
}

// CleaningPaused is the broker's setting that stops retention, compaction and expiry, whatever
// the other settings say. A recovery sets it, since those settings may then be out of date.
const CleaningPaused = "log.cleaning.paused"

// ResolveExpiry reads those settings.
func ResolveExpiry(layers Layers) (Expiry, error) {
	var b Broker
	err := resolve(b.table(), nil, layers)
	if b.Expiry.Paused {
		b.Expiry.Offsets, b.Expiry.TransactionalIDs, b.Expiry.Producers = Forever, Forever, Forever
	}
	return b.Expiry, err
}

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
