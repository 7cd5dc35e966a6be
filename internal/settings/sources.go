package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// A Source is one of the places that a start takes settings from, such as a file.
type Source struct {
	Name   string
	Values Values
}

// Merge returns the settings of all sources, of which the first is the strongest.
//
// Among the names of one setting, Kafka's order holds whatever their sources: log.retention.ms
// in a file beats log.retention.hours in a flag. Merge fails in such a case, where a weaker
// source would win. To let the stronger source win instead could delete records that the same
// settings keep on Kafka.
func Merge(sources ...Source) (Values, error) {
	merged := Values{}
	for _, source := range slices.Backward(sources) {
		maps.Copy(merged, source.Values)
	}
	var faults []error
	for _, d := range slices.Concat(brokerTable, topicTable) {
		faults = append(faults, d.checkOverruled(sources))
	}
	return merged, errors.Join(faults...)
}

// checkOverruled fails if the name that wins gives another value than the name from the strongest source.
func (d definition) checkOverruled(sources []Source) error {
	// given has one entry for each name that is set, in Kafka's order.
	type given struct {
		Origin
		source int
	}
	var all []given
	for _, name := range d.brokerNames {
		if source := slices.IndexFunc(sources, func(s Source) bool { return hasAny(s.Values, name) }); source >= 0 {
			all = append(all, given{Origin{Name: name, Value: sources[source].Values[name]}, source})
		}
	}
	if len(all) < 2 {
		return nil
	}
	winner := all[0]
	meant := slices.MinFunc(all, func(a, b given) int { return a.source - b.source })
	if inUnitOf(d.name, winner.Origin) == inUnitOf(d.name, meant.Origin) {
		return nil
	}
	return fmt.Errorf("%s from %s would not act, since %s from %s comes first in Kafka's order; give %[3]s, or remove one of them",
		meant.Name, sources[meant.source].Name, winner.Name, sources[winner.source].Name)
}

func hasAny(values Values, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		_, has := values[name]
		return has
	})
}

// AddFallbacks adds to values each fallback whose setting it has under no name. The fallbacks for
// advertised.listeners and the protocol map suit only the fallback for listeners, so they are
// left out if values has listeners of its own.
func AddFallbacks(values, fallbacks Values) {
	given := maps.Clone(values)
	for name, value := range fallbacks {
		rivals := append([]string{name}, brokerNames[name].brokerNames...)
		if name == AdvertisedListeners || name == protocolMap {
			rivals = []string{name, Listeners}
		}
		if !hasAny(given, rivals...) {
			values[name] = value
		}
	}
}
