package settings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// These tables give the names, defaults and types of the settings that act. Their fields are
// never set: whoever reads values makes a table of its own.
var topicTable, brokerTable, protectionTable = new(Topic).table(), new(Broker).table(), new(Protection).table()

// topicSettings and brokerSettings have every setting that is known by its whole name, in the order
// of DescribeConfigs. A topic's setting is among the broker's for the sake of its default.
var (
	topicSettings  = slices.Concat(topicTable, inertTopicTable)
	brokerSettings = slices.Concat(brokerTable, topicSettings, inertBrokerSettings)
)

// topicNames and brokerNames index them by each of their names, so that checking a name scans no table.
var topicNames, brokerNames = indexNames()

func indexNames() (ofTopics, ofBrokers map[string]definition) {
	ofTopics, ofBrokers = map[string]definition{}, map[string]definition{}
	for _, d := range topicSettings {
		ofTopics[d.name] = d
	}
	for _, d := range brokerSettings {
		for _, name := range d.brokerNames {
			ofBrokers[name] = d
		}
	}
	return ofTopics, ofBrokers
}

// brokerName returns a setting's main name among a broker's settings, or "" if it has none.
func (d definition) brokerName() string {
	if len(d.brokerNames) == 0 {
		return ""
	}
	return d.brokerNames[0]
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
	ofAVendor = newInert(inertRow{field: secret, traits: dynamic | unlisted | vendors}, "It is a vendor's setting.")
	ofAPlugin = newInert(inertRow{field: secret, traits: dynamic | unlisted}, "It is for a plug-in of Kafka's.")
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

func lookUpTopic(name string) (definition, bool) {
	found, known := topicNames[name]
	if !known && IsVendors(name) {
		return ofAVendor, true
	}
	return found, known
}

func lookUpBroker(name string) (definition, bool) {
	found, known := brokerNames[name]
	switch {
	case known || len(name) > maxNameBytes:
		return found, known
	case strings.HasPrefix(name, listenerPrefix):
		return lookUpPrefixed(name)
	case IsVendors(name):
		return ofAVendor, true
	case hasAnyPrefix(name, pluginPrefixes...):
		return ofAPlugin, true
	}
	return definition{}, false
}

// lookUpPrefixed knows listener.name.LISTENER.NAME and listener.name.LISTENER.MECHANISM.NAME.
func lookUpPrefixed(name string) (definition, bool) {
	if _, setting, acts := ofListener(name); acts {
		return brokerNames[setting], true
	}
	_, rest, more := strings.Cut(strings.TrimPrefix(name, listenerPrefix), ".")
	for ; more; _, rest, more = strings.Cut(rest, ".") {
		switch d := brokerNames[rest]; {
		case rest == listenerLimit.name:
			return listenerLimit, true
		case d.is(inert) && takesListenerPrefix(rest):
			return d, true
		case IsVendors(rest):
			return ofAVendor, true
		}
	}
	return definition{}, false
}

// isDynamic reports whether a broker's setting can change, under this name, while the broker runs.
func (d definition) isDynamic(name string) bool {
	switch {
	case name == NoSync: // so that no single request can turn off syncing for every topic
		return false
	case isOfSecurity(name): // Kafka changes these only under a listener's prefix
		return false
	case slices.Index(d.brokerNames, name) > 0: // Kafka changes log.retention.ms, and not log.retention.hours
		return false
	}
	return d.is(dynamic) || IsClusterDefault(name) || name == CleaningPaused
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
	return known && !found.is(inert)
}

// check judges the value of an inert setting, given under name, which may be a synonym or have a
// listener's prefix. A setting that acts is checked when it is resolved.
func (d definition) check(name, value string) error {
	if !d.is(inert) {
		return nil
	}
	return cmp.Or(d.read(Origin{Name: name, Value: value}), d.checkPromise(name, value))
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
