package settings

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// DescribeTopic lists the settings of a topic. A setting that Kafka 4.4 does not list is there
// only if the topic itself sets it, so that a tool can copy the list to Kafka.
func DescribeTopic(own Values, broker Layers) []Description {
	all := make([]Description, 0, len(topicNames))
	add := func(d Description, listed bool) {
		if listed || d.Source == kmsg.ConfigSourceDynamicTopicConfig {
			all = append(all, d)
		}
	}
	for i := range topicTable {
		d := &topicTable[i]
		add(d.describe(d.name, own, broker), d.name != topicNoSync && d.name != timestampDifference)
	}
	for _, s := range inertTopicTable {
		add(s.describe(s.name, own, broker), s.traits&unlisted == 0)
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if IsVendors(name) {
			all = append(all, ofAVendor.named(name).describe(name, own, nil))
		}
	}
	return all
}

// DescribeBroker lists the settings of a broker. An inert setting that Kafka 4.4 does not list
// is there only if it is set, and so is one of a listener, a plug-in or a vendor.
func DescribeBroker(layers Layers) []Description {
	all := make([]Description, 0, len(brokerNames))
	add := func(d Description, listed bool) {
		if listed || d.Source != kmsg.ConfigSourceDefaultConfig {
			found, _ := lookUpBroker(d.Name)
			d.ReadOnly = !found.dynamic
			all = append(all, d)
		}
	}
	for i := range brokerTable {
		add(brokerTable[i].describe(brokerTable[i].name, nil, layers), true)
	}
	for i := range topicTable {
		add(topicTable[i].describe(topicTable[i].brokerNames[0], nil, layers), true)
	}
	for _, s := range slices.Concat(inertTopicTable, inertBrokerSettings) {
		if len(s.brokerNames) > 0 {
			add(s.describe(s.brokerNames[0], nil, layers), s.traits&unlisted == 0)
		}
	}
	for _, name := range prefixedNames(layers) {
		if found, _ := lookUpBroker(name); found.inert != nil {
			add(found.inert.named(name).describe(name, nil, layers), true)
		} else if _, setting, acts := ofListener(name); acts {
			i := slices.IndexFunc(protectionTable, func(d definition[Broker]) bool { return d.name == setting })
			add(protectionTable[i].named(name).describe(name, nil, layers), true)
		}
	}
	return all
}

// prefixedNames returns the names in layers that no table has.
func prefixedNames(layers Layers) (names []string) {
	for _, layer := range layers {
		for name := range layer.Values {
			if _, inTable := brokerNames[name]; !inTable {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// named returns the definition under another name.
func (d *definition[T]) named(name string) *definition[T] {
	return &definition[T]{name, d.fallback, d.doc, d.field, []string{name}}
}

func (d *definition[T]) describe(name string, own Values, broker Layers) Description {
	origins := d.origins(own, broker)
	described := Description{Origin: Origin{name, inUnitOf(d.name, origins[0]), origins[0].Source}, Kind: d.kind, Doc: d.doc, Synonyms: origins}
	if described.IsSecret() {
		described.Value = ""
		for i := range described.Synonyms {
			described.Synonyms[i].Value = ""
		}
	}
	return described
}

// IsSecret reports whether the value is withheld.
func (d Description) IsSecret() bool { return d.Kind == kmsg.ConfigTypePassword }
