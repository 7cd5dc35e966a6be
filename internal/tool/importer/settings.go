package importer

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kafka/records"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/internal/tool/importer/kraft"
	"github.com/kauri/kauri/record"
)

const (
	minISR       = "min.insync.replicas"
	deleteTopics = "delete.topic.enable"
	// timestampDifference is how far from now Kafka 3 let a record be dated. Kafka 4 ignores it.
	timestampDifference = "log.message.timestamp.difference.max.ms"
)

// alsoCarried are the settings that say how often deletion runs, and those whose effect clients
// see.
var alsoCarried = []string{
	"log.retention.check.interval.ms", "log.cleaner.backoff.ms", "offsets.retention.check.interval.ms", "producer.id.expiration.check.interval.ms",
	"auto.create.topics.enable", "num.partitions", "offset.metadata.max.bytes", "transaction.max.timeout.ms", timestampDifference,
	"group.min.session.timeout.ms", "group.max.session.timeout.ms", "group.initial.rebalance.delay.ms", "group.max.size",
	"group.consumer.session.timeout.ms", "group.consumer.heartbeat.interval.ms", "group.consumer.max.size", "group.consumer.assignors",
}

// carried has the main names of the broker settings that an import stores: the defaults for
// topics, every other setting that deletes data, and alsoCarried. The remaining settings describe
// Kafka's machines, or how many of them there were.
var carried = sync.OnceValue(func() []string {
	names := slices.Clone(alsoCarried)
	for _, d := range settings.DescribeTopic(nil, nil) {
		for _, ofBroker := range d.Synonyms {
			names = append(names, ofBroker.Name)
		}
	}
	for _, d := range settings.ClusterDefaults {
		names = append(names, d.Name)
	}
	return names
})

// describeCarried resolves the carried settings from some values, and returns them by main name.
func describeCarried(values settings.Values) map[string]settings.Description {
	found := map[string]settings.Description{}
	for _, d := range settings.DescribeBroker(settings.Layers{{Source: kmsg.ConfigSourceStaticBrokerConfig, Values: values}}) {
		if slices.Contains(carried(), d.Name) {
			found[d.Name] = d
		}
	}
	return found
}

// isCarried reports whether a name, which may be a synonym such as log.retention.hours, sets a carried setting.
func isCarried(name string) bool {
	for _, d := range describeCarried(settings.Values{name: ""}) {
		if d.Source != kmsg.ConfigSourceDefaultConfig {
			return true
		}
	}
	return false
}

// planDefaults works out the settings that were in force, and needs all brokers to agree on them.
func (p *Plan) planDefaults() error {
	for _, name := range slices.Sorted(maps.Keys(p.config.Set)) {
		if _, isUnsupported := unsupportedSettings[name]; !isUnsupported && !isCarried(name) {
			return fmt.Errorf("--set %s has no effect on an import", name)
		}
	}
	brokers := p.brokers()
	first := p.carriedOf(brokers[0])
	p.Defaults = settings.Values{}
	for _, n := range brokers {
		found := p.carriedOf(n)
		for _, name := range slices.Sorted(maps.Keys(found)) {
			switch d := found[name]; {
			case d.Value != first[name].Value:
				return fmt.Errorf("%s is %q on broker %d and %q on broker %d. Choose with --set %[1]s=VALUE", name, first[name].Value, brokers[0].id, d.Value, n.id)
			case d.Source != kmsg.ConfigSourceDefaultConfig:
				p.Defaults[name] = d.Value
			}
		}
	}
	if _, _, err := settings.ResolveBroker(p.Defaults); err != nil {
		return fmt.Errorf("%w. Give another value with --set", err)
	}
	if p.metadata.MinISRGenerated && p.metadata.Settings[kraft.Resource{Kind: kraft.OfBroker}][minISR] == "1" && p.Defaults[minISR] == "" {
		p.omit("%s=1, which Kafka writes by itself. If it was chosen, add --set %[1]s=1", minISR)
	}
	p.omitOtherSettings()
	return nil
}

// carriedOf returns one broker's carried settings, overridden by --set.
func (p *Plan) carriedOf(broker *node) map[string]settings.Description {
	// Kafka 3 took records of any date by default, and kauri, like Kafka 4, only those up to an hour ahead.
	values := merge(settings.Values{timestampDifference: strconv.FormatInt(math.MaxInt64, 10)}, broker.values)
	if p.allBrokersAreAtLeast(kraft.Release4) {
		delete(values, timestampDifference)
	}
	// The controller enforces delete.topic.enable, so any node's false counts.
	if slices.ContainsFunc(p.nodes, func(n *node) bool { return strings.EqualFold(n.values[deleteTopics], "false") }) {
		values[deleteTopics] = "false"
	}
	found := describeCarried(values)
	for name, d := range describeCarried(p.config.Set) { // by main name, so that --set in hours overrides Kafka's milliseconds
		if d.Source != kmsg.ConfigSourceDefaultConfig {
			found[name] = d
		}
	}
	return found
}

// omitOtherSettings names the settings that are not carried, without their values, which may be secrets.
func (p *Plan) omitOtherSettings() {
	ofBrokers := settings.Values{}
	for _, n := range p.brokers() {
		maps.Copy(ofBrokers, n.values)
	}
	maps.DeleteFunc(ofBrokers, func(name, _ string) bool {
		return isCarried(name) || accessSetting.MatchString(name) || slices.Contains(identitySettings, name)
	})
	if len(ofBrokers) > 0 {
		p.omit("the broker settings %s", strings.Join(slices.Sorted(maps.Keys(ofBrokers)), ", "))
	}
	var lines []string
	for of, values := range p.metadata.Settings {
		if of.Kind != kraft.OfTopic && of.Kind != kraft.OfBroker && len(values) > 0 {
			lines = append(lines, fmt.Sprintf("the settings of %s %q: %s",
				kmsg.ConfigResourceType(of.Kind), of.Name, strings.Join(slices.Sorted(maps.Keys(values)), ", ")))
		}
	}
	slices.Sort(lines)
	p.Omitted = append(p.Omitted, lines...)
}

// topicSettings returns a topic's own settings, without those that Apache Kafka does not define.
// One that has no effect in kauri is kept too.
func (p *Plan) topicSettings(topic string) (settings.Values, error) {
	own := p.metadata.Settings[kraft.Resource{Kind: kraft.OfTopic, Name: topic}]
	for _, tiered := range []string{"remote.storage.enable", "confluent.tier.enable"} {
		if strings.EqualFold(strings.TrimSpace(own[tiered]), "true") {
			return nil, fmt.Errorf("%s has records in tiered storage, which kauri cannot read. Copy it to a topic without %s, and delete it", topic, tiered)
		}
	}
	kept, known := settings.Values{}, settings.DescribeTopic(own, nil)
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if slices.ContainsFunc(known, func(d settings.Description) bool { return d.Name == name }) && !settings.IsVendors(name) {
			kept[name] = own[name]
		} else {
			p.omit("the setting %s of the topic %s", name, topic)
		}
	}
	if records.IsInternal(topic) { // the settings with which kauri's broker creates these topics
		kept["max.message.bytes"], kept["unclean.leader.election.enable"] = strconv.Itoa(record.DefaultLimit), "false"
	}
	// Kafka copies this from transaction.state.log.min.isr, which a cluster of one has to lower.
	if topic == records.TransactionsTopic && kept[minISR] == "1" {
		delete(kept, minISR)
	}
	resolved, err := p.resolveTopic(kept)
	if err != nil {
		return nil, fmt.Errorf("the topic %s: %w. Change that in Kafka first", topic, err)
	}
	p.compacts = p.compacts || resolved.Compact && !records.IsInternal(topic)
	return kept, nil
}

func (p *Plan) resolveTopic(own settings.Values) (settings.Topic, error) {
	return settings.ResolveTopic(own, settings.Layers{{Source: kmsg.ConfigSourceStaticBrokerConfig, Values: p.Defaults}})
}

// defaultRetention returns the retention time of a topic with these settings of its own, if that
// time comes from the brokers' settings or Kafka's default. It returns 0 if the time is unlimited,
// or the topic or --set gives it.
func (p *Plan) defaultRetention(own settings.Values) time.Duration {
	_, hasOwn := own["retention.ms"]
	_, isChosen := settings.GivenDefaults(p.config.Set, nil).Winner("log.retention.ms")
	inForce, err := p.resolveTopic(own)
	if hasOwn || isChosen || err != nil || !inForce.Delete {
		return 0
	}
	return max(inForce.RetentionAge, 0)
}
