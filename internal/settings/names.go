package settings

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// An entry is what is known of one name.
type entry struct {
	// inert is nil for a setting that acts, whose own table checks it.
	inert *inert
	// dynamic is whether a broker's setting can change while the broker runs.
	dynamic bool
	// vendors is whether the name belongs to another maker's Kafka.
	vendors bool
	// brokerName is the broker's default for a topic's setting, if there is one.
	brokerName string
	// topicName is the topic's setting that a broker's setting is the default for, if any.
	topicName string
	// synonyms are all the names of a broker's setting, in Kafka's order.
	synonyms []string
	// fallback is the built-in default of a broker's setting, in the unit of its main name.
	fallback string
}

// topicNames and brokerNames index every name in the tables, so that checking a name scans no table.
var topicNames, brokerNames = indexNames()

func indexNames() (ofTopics, ofBrokers map[string]entry) {
	ofTopics, ofBrokers = map[string]entry{}, map[string]entry{}
	addTopics := func(name, fallback string, defaults []string, s *inert, changes bool) {
		ofTopic := entry{inert: s}
		for i, brokerName := range defaults {
			// Kafka changes only the main name while it runs, and not the likes of log.retention.hours.
			ofBrokers[brokerName] = entry{inert: s, dynamic: changes && i == 0, topicName: name, synonyms: defaults, fallback: fallback}
			ofTopic.brokerName = defaults[0]
		}
		ofTopics[name] = ofTopic
	}
	for _, d := range topicTable {
		// log.no.sync is not dynamic, so that no single request can turn off syncing for every topic.
		addTopics(d.name, d.fallback, d.brokerNames, nil, d.name != topicNoSync)
	}
	for _, s := range inertTopicTable {
		addTopics(s.name, s.fallback, s.brokerNames, s, s.traits&dynamic != 0)
	}
	for _, d := range brokerTable {
		for _, name := range d.brokerNames {
			ofBrokers[name] = entry{dynamic: IsClusterDefault(name), synonyms: d.brokerNames, fallback: d.fallback}
		}
	}
	for _, s := range inertBrokerSettings {
		// Kafka changes the settings of TLS and SASL only for one listener.
		ofBrokers[s.name] = entry{inert: s, dynamic: s.traits&dynamic != 0 && !isOfSecurity(s.name), fallback: s.fallback}
	}
	return ofTopics, ofBrokers
}

// vendorPrefixes begin the settings that other makers of Kafka, and its common add-ons, have added.
var vendorPrefixes = []string{
	"aiven.", "automq.", "aws.", "cloudera.", "confluent.", "cruise.control.", "inkless.", "kafka.rest.",
	"msk.", "opa.", "ranger.", "redpanda.", "strimzi.", "warpstream.",
}

// pluginPrefixes begin the settings that Kafka hands to a plug-in unread.
var pluginPrefixes = []string{
	"authorizer.zookeeper.", "config.providers.", "kafka.csv.metrics.", "metrics.context.", "metrics.jmx.",
	"remote.log.metadata.", "rlmm.config.", "rsm.config.",
}

// The types of vendors' and plug-ins' settings are unknown, so each is treated as a secret.
var (
	ofAVendor = newInert(inertRow{field: secret, traits: unlisted}, "It is a vendor's setting.")
	ofAPlugin = newInert(inertRow{field: secret, traits: unlisted}, "It is for a plug-in of Kafka's.")
)

// listenerLimit is max.connections with a listener's prefix, which is inert. The unprefixed setting acts.
var listenerLimit = newInert(inertRow{"max.connections", maxInt, intFrom(0), dynamic}, "A listener has no limit of its own.")

// maxNameBytes bounds the names that are known only by a prefix, since they are stored in the metadata.
const maxNameBytes = 255

func hasAnyPrefix(name string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func isOfSecurity(name string) bool { return hasAnyPrefix(name, "ssl.", "sasl.", "principal.builder.") }

// takesListenerPrefix reports whether Kafka reads a broker's setting after a listener's prefix too.
func takesListenerPrefix(name string) bool {
	return isOfSecurity(name) ||
		slices.Contains([]string{"connections.max.reauth.ms", "max.connections", "max.connection.creation.rate", "num.network.threads"}, name)
}

// IsVendors reports whether a setting's name belongs to another maker's Kafka.
func IsVendors(name string) bool {
	return len(name) <= maxNameBytes && hasAnyPrefix(name, vendorPrefixes...)
}

func lookUpTopic(name string) (entry, bool) {
	found, known := topicNames[name]
	if !known && IsVendors(name) {
		return entry{inert: ofAVendor, vendors: true}, true
	}
	return found, known
}

func lookUpBroker(name string) (entry, bool) {
	found, known := brokerNames[name]
	switch {
	case known || len(name) > maxNameBytes:
		return found, known
	case strings.HasPrefix(name, listenerPrefix):
		return lookUpPrefixed(name)
	case IsVendors(name):
		return entry{inert: ofAVendor, dynamic: true, vendors: true}, true
	case hasAnyPrefix(name, pluginPrefixes...):
		return entry{inert: ofAPlugin, dynamic: true}, true
	}
	return entry{}, false
}

// lookUpPrefixed knows listener.name.LISTENER.NAME and listener.name.LISTENER.MECHANISM.NAME.
func lookUpPrefixed(name string) (entry, bool) {
	if _, _, acts := ofListener(name); acts {
		return entry{}, true
	}
	_, rest, more := strings.Cut(strings.TrimPrefix(name, listenerPrefix), ".")
	for ; more; _, rest, more = strings.Cut(rest, ".") {
		switch s := brokerNames[rest].inert; {
		case rest == listenerLimit.name:
			return entry{inert: listenerLimit, dynamic: true}, true
		case s != nil && takesListenerPrefix(rest):
			return entry{inert: s, dynamic: s.traits&dynamic != 0}, true
		case IsVendors(rest):
			return entry{inert: ofAVendor, dynamic: true, vendors: true}, true
		}
	}
	return entry{}, false
}

// IsBrokerSetting reports whether a broker may be given a setting of this name,
// which is in lower case. That includes the names of vendors and of plug-ins.
func IsBrokerSetting(name string) bool {
	_, known := lookUpBroker(name)
	return known
}

// Acts reports whether a topic's or a broker's setting has an effect here.
func Acts(name string) bool {
	found, known := lookUpBroker(name)
	if !known {
		found, known = lookUpTopic(name)
	}
	return known && found.inert == nil
}

// check judges the value of an inert setting, given under name, which may be a synonym or have a
// listener's prefix. A setting that acts is checked when it is resolved.
func (e entry) check(name, value string) error {
	if e.inert == nil {
		return nil
	}
	if err := e.inert.read(new(nothing), Origin{Name: name, Value: value}); err != nil {
		return err
	}
	return checkPromise(e.inert, name, value)
}

// Tidy returns a broker's settings with their names in lower case, and without
// blanks around names and values.
func Tidy(given Values) (Values, error) {
	tidy := make(Values, len(given))
	for _, spelling := range slices.Sorted(maps.Keys(given)) {
		name, value := strings.ToLower(strings.TrimSpace(spelling)), strings.TrimSpace(given[spelling])
		if other, twice := tidy[name]; twice && other != value { // the message quotes neither, since they may be secrets
			return nil, fmt.Errorf("%.100q is given in two spellings, with different values", name)
		}
		tidy[name] = value
	}
	return tidy, nil
}

// printable escapes control characters, so that a user's text in a message cannot act on a terminal.
func printable(name string) string {
	quoted := strconv.Quote(name)
	return quoted[1 : len(quoted)-1]
}
