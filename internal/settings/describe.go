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
	for _, d := range topicSettings {
		listed := !d.is(unlisted) && d.name != topicNoSync && d.name != timestampDifference
		if listed || hasAny(own, d.name) {
			all = append(all, d.describe(d.name, own, broker))
		}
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
	add := func(name string, d definition) {
		described := d.describe(name, nil, layers)
		described.ReadOnly = !d.isDynamic(name)
		if !d.is(unlisted) || described.Source != kmsg.ConfigSourceDefaultConfig {
			all = append(all, described)
		}
	}
	for _, d := range brokerSettings {
		if name := d.brokerName(); name != "" {
			add(name, d)
		}
	}
	for _, name := range prefixedNames(layers) {
		if found, known := lookUpBroker(name); known {
			add(name, found.named(name))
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
func (d definition) named(name string) definition {
	d.name, d.brokerNames = name, []string{name}
	return d
}

func (d definition) describe(name string, own Values, broker Layers) Description {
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
