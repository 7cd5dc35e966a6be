package migrate

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kauri/kauri/internal/kraft"
	"github.com/kauri/kauri/internal/settings"
	"github.com/kauri/kauri/record"
)

// clientsFeel matches the settings of a starting broker that should stay as they were.
var clientsFeel = regexp.MustCompile(`^(offsets\.retention|offset\.metadata|transactional\.id|transaction\.max|producer\.id|group|num\.partitions|auto\.create|delete\.topic)\b`)

// planDefaults works out the settings that were in force, and needs all brokers to agree on them.
func (p *Plan) planDefaults() error {
	if len(p.config.Files) == 0 {
		return errors.New("give Kafka's server.properties with --config: only it says how long topics without their own settings keep records")
	}
	var first map[string]settings.Description
	unused := map[string]bool{}
	for _, file := range p.config.Files {
		if len(file) == 0 {
			return errors.New("--config names a file without settings. Give the server.properties that Kafka ran with, or topics may keep only seven days")
		}
		if strings.EqualFold(file["process.roles"], "controller") {
			return errors.New("--config names a controller's server.properties. Give a broker's, which has the defaults for topics")
		}
		for _, own := range p.brokerSettings() {
			found := p.inForce(own, file, unused)
			if first == nil {
				first = found
			}
			for _, name := range slices.Sorted(maps.Keys(found)) {
				if a, b := first[name].Value, found[name].Value; a != b {
					return fmt.Errorf("%s is %q on one broker and %q on another. Choose with --set %[1]s=VALUE", name, a, b)
				}
			}
		}
	}
	p.Defaults, p.Serve = settings.Values{}, settings.Values{}
	for name, d := range first {
		switch {
		case d.Source == kmsg.ConfigSourceDefaultConfig:
		case d.ReadOnly:
			p.Serve[name] = d.Value
		case isPointless(name, d.Value):
			unused[name] = true
		default:
			p.Defaults[name] = d.Value
		}
	}
	for name := range p.config.Set {
		if unused[name] && name != cleanerEnabled {
			return fmt.Errorf("--set %s has no effect on an import", name)
		}
	}
	if len(unused) > 0 { // without their values, which may be secrets
		p.omit("the broker settings %s", strings.Join(slices.Sorted(maps.Keys(unused)), ", "))
	}
	p.omitOtherSettings()
	_, err := settings.ResolveTopic(nil, p.defaults())
	return err
}

// brokerSettings returns what was set for each single broker.
func (p *Plan) brokerSettings() (all []settings.Values) {
	for _, id := range slices.Sorted(maps.Keys(p.metadata.Brokers)) {
		all = append(all, p.metadata.Settings[kraft.Resource{Kind: kraft.OfBroker, Name: strconv.Itoa(int(id))}])
	}
	if all == nil {
		return []settings.Values{nil}
	}
	return all
}

// inForce returns one broker's settings that an import carries, and adds the names of the rest to unused.
func (p *Plan) inForce(own, file settings.Values, unused map[string]bool) map[string]settings.Description {
	// Merged first, as in Kafka, where any log.retention.ms beats any log.retention.hours.
	merged := settings.Values{}
	for _, values := range []settings.Values{file, p.metadata.Settings[kraft.Resource{Kind: kraft.OfBroker}], own, p.config.Set} {
		maps.Copy(merged, values)
	}
	found, rest := map[string]settings.Description{}, maps.Clone(merged)
	for _, d := range settings.DescribeBroker(settings.Layers{{Source: kmsg.ConfigSourceStaticBrokerConfig, Values: merged}}) {
		if !d.ReadOnly || clientsFeel.MatchString(d.Name) {
			found[d.Name] = d
			for _, synonym := range d.Synonyms {
				delete(rest, synonym.Name)
			}
		}
	}
	for name := range rest {
		unused[name] = true
	}
	p.cleanerOff = p.cleanerOff || strings.EqualFold(merged[cleanerEnabled], "false")
	return found
}

const cleanerEnabled = "log.cleaner.enable"

// isPointless picks settings, of a topic or a broker, that are better left out: a
// count that made Kafka sync more would make kauri sync less, and older Kafkas allowed
// smaller segments.
func isPointless(name, value string) bool {
	const leastSegmentBytes = 1 << 20
	size, err := strconv.Atoi(strings.TrimSpace(value))
	return name == "flush.messages" || name == "log.flush.interval.messages" ||
		strings.TrimPrefix(name, "log.") == "segment.bytes" && err == nil && size < leastSegmentBytes
}

func (p *Plan) omitOtherSettings() {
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

func (p *Plan) defaults() settings.Layers {
	return settings.Layers{{Source: kmsg.ConfigSourceDynamicDefaultBrokerConfig, Values: p.Defaults}}
}

// topicSettings returns those of a topic's own settings that kauri has.
func (p *Plan) topicSettings(topic string) (settings.Values, error) {
	own := p.metadata.Settings[kraft.Resource{Kind: kraft.OfTopic, Name: topic}]
	if strings.EqualFold(strings.TrimSpace(own["remote.storage.enable"]), "true") {
		return nil, fmt.Errorf("%s has records in tiered storage, which kauri cannot read. Copy it to a topic without remote.storage.enable, and delete it", topic)
	}
	kept, known := settings.Values{}, settings.DescribeTopic(nil, nil)
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if slices.ContainsFunc(known, func(d settings.Description) bool { return d.Name == name }) && !isPointless(name, own[name]) {
			kept[name] = own[name]
		} else {
			p.omit("the setting %s=%s of the topic %s", name, own[name], topic)
		}
	}
	if isInternal(topic) { // as the broker makes them
		kept["max.message.bytes"], kept["unclean.leader.election.enable"] = strconv.Itoa(record.DefaultLimit), "false"
	}
	resolved, err := settings.ResolveTopic(kept, p.defaults())
	switch {
	case err != nil:
		return nil, fmt.Errorf("the topic %s: %w. Change that in Kafka first", topic, err)
	case resolved.Compact && p.cleanerOff && !isInternal(topic):
		return nil, fmt.Errorf("kauri would compact %s, which Kafka did not, as its %s is false. To accept that, add --set %[2]s=true", topic, cleanerEnabled)
	}
	return kept, nil
}
